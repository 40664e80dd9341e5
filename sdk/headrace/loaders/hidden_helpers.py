"""Explains an import that does not give the project's module of that name."""

import importlib.util
import sys
from contextlib import suppress
from pathlib import Path

from headrace.execution.importing import module_in
from headrace.execution.project_files import is_project_file
from headrace.execution.source_folder import SOURCE
from headrace.loaders.import_statements import absolute_imports


def hidden_helpers(root: Path, file: Path) -> list[str]:
    """A warning for each such import in `file`, which has been imported or tried."""
    if file.suffix != ".py":
        return []
    explained = (
        (name, _explain(root, file, name)) for name in sorted(absolute_imports(root / file))
    )
    return [f"{file}: `import {name}` gives {why}" for name, why in explained if why]


def _explain(root: Path, file: Path, name: str) -> str | None:
    found = (module_in(root / folder, name) for folder in (file.parent, "", SOURCE))
    beside, *elsewhere = (None if each == root / file else each for each in found)
    if not (helper := beside or next(filter(None, elsewhere), None)):
        return None
    if (given := _origin(name)) is None or Path(given).resolve() == helper.resolve():
        return None
    if is_project_file(given, root):
        if not beside or len(file.parts) == 1:
            return None
        return (
            f"{Path(given).relative_to(root)}, and not {beside.relative_to(root)} beside it, as "
            f"the project's top level comes first. For the one beside it, write "
            f"`from . import {name}`."
        )
    if helper.is_dir():  # with no __init__.py, it may just be a folder for that library's files
        return None
    library = "Python's own module" if name in sys.stdlib_module_names else "an installed package"
    relative = f", or write `from . import {name}`" if beside and len(file.parts) > 1 else ""
    return f"{library}, and not {helper.relative_to(root)}. Rename yours{relative}."


def _origin(name: str) -> str | None:
    """Where the module comes from, also if only a task's body will import it."""
    with suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(name):
            return spec.origin or next(iter(spec.submodule_search_locations or ()), None)
    return None
