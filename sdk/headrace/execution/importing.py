"""Imports workflow files. The loading subprocess and workers do it the same way."""

import ast
import importlib
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from headrace.execution.kind_registry import BUILT_IN_KINDS
from headrace_model.names import derive_id


def add_to_path(root: Path) -> None:
    if str(root) in sys.path:
        return
    # A project's `email.py` must not take the place of the module that a kind of task needs.
    if any(path.stem in sys.stdlib_module_names for path in root.iterdir()):
        for module in BUILT_IN_KINDS.values():
            if module.startswith("headrace.kinds."):
                importlib.import_module(module)
    sys.path.insert(0, str(root))


def import_file(root: Path, file: Path, *, afresh: bool = False) -> ModuleType:
    """With `root` on the path. `afresh` runs it again even if it has been imported."""
    add_to_path(root)
    parts = file.with_suffix("").parts
    parts = parts[:-1] if parts[-1] == "__init__" else parts
    has_name = parts and not any("." in part for part in parts) and _is_ours(parts[0], root)
    name = ".".join(parts) if has_name else f"_workflows_{derive_id(root / file)}"
    if afresh:
        sys.modules.pop(name, None)
    if has_name:
        return importlib.import_module(name)
    if name not in sys.modules:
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
    return sys.modules[name]


def _is_ours(top_level: str, root: Path) -> bool:
    if top_level == "__main__" or (spec := importlib.util.find_spec(top_level)) is None:
        return False
    places = [spec.origin, *(spec.submodule_search_locations or ())]
    return any(place and Path(place).parent == root for place in places)


def imported_names(tree: ast.AST) -> Iterator[tuple[str, str]]:
    """Each name that the source's imports bind, and the dotted name that it stands for."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((each.asname or each.name, prefix + each.name) for each in node.names)
