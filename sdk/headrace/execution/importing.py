"""Imports workflow files. The loading subprocess and workers do it the same way."""

import ast
import builtins
import importlib
import importlib.util
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from headrace.execution.kind_registry import BUILT_IN_KINDS
from headrace.execution.project_files import is_project_file
from headrace.execution.source_folder import SOURCE, has_source_folder
from headrace_model.names import derive_id

_roots_with_folders: list[Path] = []  # of the projects whose imports may need `_import`
_usual_import = builtins.__import__
_has_source_folder = cache(has_source_folder)


def add_to_path(root: Path) -> None:
    if str(root) in sys.path:
        return
    if _has_source_folder(root):  # first, or an editable install would stand in for shipped code
        _put_first(root / SOURCE)
    _put_first(root)


def _put_first(root: Path) -> None:
    # A project's `email.py` must not take the place of the module that a kind of task needs.
    if any(path.stem in sys.stdlib_module_names for path in root.iterdir()):
        for module in BUILT_IN_KINDS.values():
            if module.startswith("headrace.kinds."):
                importlib.import_module(module)
    sys.path.insert(0, str(root))


def import_file(root: Path, file: Path, *, afresh: bool = False) -> ModuleType:
    """With `root` on the path. `afresh` runs it again even if it has been imported."""
    add_to_path(root)
    if len(file.parts) > 1 or (root / SOURCE).is_dir():
        _allow_imports_from_beside(root)
    if file.parts[0] == SOURCE and str(root / SOURCE) in sys.path and _has_source_folder(root):
        root, file = root / SOURCE, file.relative_to(SOURCE)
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


def forget_modules(names: Iterable[str]) -> None:
    """So that the next import of each runs it again."""
    for name in names:
        module, (package, _, last) = sys.modules.pop(name), name.rpartition(".")
        attributes = getattr(sys.modules.get(package), "__dict__", {})
        if attributes.get(last) is module:
            del attributes[last]


def _allow_imports_from_beside(root: Path) -> None:
    global _usual_import
    if not _roots_with_folders:
        _usual_import, builtins.__import__ = builtins.__import__, _import
    if root not in _roots_with_folders:
        _roots_with_folders.append(root)


def _import(
    name: str,
    globals: Mapping[str, Any] | None = None,
    locals: Mapping[str, Any] | None = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> ModuleType:
    """What the project's code finds nowhere else, it finds beside its own file, or in `src`.

    The module keeps its full name, such as `sales.utils`, so each folder can have a `utils`.
    Neither `sys.path` nor a finder could do that, as they would register it as `utils`.
    """
    try:
        return _usual_import(name, globals, locals, fromlist, level)
    except ModuleNotFoundError as error:
        top, importer = name.partition(".")[0], str((globals or {}).get("__file__"))
        if level or error.name != top or not (found := _find_nearby(top, importer)):
            raise
    module = import_file(*found)
    if name == top and not fromlist:
        return module
    inner = _usual_import(module.__name__ + name.removeprefix(top), None, None, fromlist)
    return inner if fromlist else module


def _find_nearby(name: str, importer: str) -> tuple[Path, Path] | None:
    for root in _roots_with_folders:
        for folder in (Path(importer).parent, root / SOURCE):
            file = module_in(folder, name) if is_project_file(importer, root) else None
            if file and str(file) != importer:
                return root, file.relative_to(root)
    return None


def module_in(folder: Path, name: str) -> Path | None:
    """The file of the package or module, or the folder of a package that has no `__init__.py`."""
    for file in (folder / name / "__init__.py", folder / f"{name}.py"):
        if file.is_file():
            return file
    return folder / name if any((folder / name).glob("*.py")) else None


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
