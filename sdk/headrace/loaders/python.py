"""Imports workflow files. The loading subprocess and workers do it the same way."""

import ast
import importlib
import importlib.util
import sys
from pathlib import Path

from headrace.authoring.workflows import DEFINED, WorkflowFunction
from headrace_model.names import derive_id


def imports_headrace(file: Path) -> bool:
    """Raises SyntaxError for a broken file that might."""
    source = file.read_bytes()
    if b"headrace" not in source.replace(b"\0", b""):  # so that UTF-16 is reported, not passed over
        return False
    if b"\0" in source:
        raise SyntaxError("The file is not UTF-8 text. Save it as UTF-8", (str(file), 1, 1, ""))
    for node in ast.walk(ast.parse(source, file)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = (
                [node.module] if isinstance(node, ast.ImportFrom) else [n.name for n in node.names]
            )
            if any(name and name.partition(".")[0] == "headrace" for name in names):
                return True
    return False


def import_workflows(root: Path, file: Path) -> list[WorkflowFunction]:
    """Import `file`, with `root` on the path, and give the workflows that this defines."""
    if str(root) not in sys.path:
        sys.path.insert(0, str(root))
    known = len(DEFINED)
    parts = file.with_suffix("").parts
    parts = parts[:-1] if parts[-1] == "__init__" else parts
    if parts and not any("." in part for part in parts) and _is_ours(parts[0], root):
        importlib.import_module(".".join(parts))
    elif (name := f"_workflows_{derive_id(root / file)}") not in sys.modules:
        # Its own name is taken, as `email` is, or is not one that Python can import.
        spec = importlib.util.spec_from_file_location(name, root / file)
        assert spec
        assert spec.loader
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return DEFINED[known:]


def _is_ours(top_level: str, root: Path) -> bool:
    if top_level == "__main__" or (spec := importlib.util.find_spec(top_level)) is None:
        return False
    places = [spec.origin, *(spec.submodule_search_locations or ())]
    return any(place and Path(place).parent == root for place in places)
