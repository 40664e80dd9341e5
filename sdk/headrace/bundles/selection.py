"""Which files of a project travel to the runners."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import filterfalse
from pathlib import Path

from pathspec import GitIgnoreSpec

from headrace.bundles.ignores import Ignores, is_in_headraceignore, is_pattern, read_patterns
from headrace_events.config.databricks import holds_bundle
from headrace_model.errors import DefinitionError

SHELL_SUFFIXES = (".sh", ".bash")
_SOURCE_SUFFIXES = (".py", ".pyi", ".sql", ".ipynb", ".r", ".j2", ".jinja", *SHELL_SUFFIXES)
_DOCUMENT_SUFFIXES = (".yml", ".yaml", ".json")
# On some mounts every file is marked executable, so the mark alone proves nothing.
_PROGRAM_STARTS = (b"#!", b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
_NEVER_ENTERED = ("__pycache__", "node_modules", "site-packages")
_MARKS_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")


def root_of(path: Path) -> Path:
    """The project's folder. A job file's is that of the Databricks bundle that it is in."""
    if path.is_dir():
        return path
    for folder in Path(os.path.abspath(path)).parents if is_document(path) else ():
        if holds_bundle(folder):
            return folder
        if (folder / ".git").exists():
            break
    return path.parent


def is_document(file: Path) -> bool:
    return file.suffix.lower() in _DOCUMENT_SUFFIXES


def is_library(file: Path) -> bool:
    """Such files are built, and so git usually ignores them."""
    return file.suffix in (".whl", ".jar")


def is_outside(file: Path) -> bool:
    return os.pardir in file.parts


def select_documents(root: Path, watched: Collection[Path]) -> list[Path]:
    patterns = [f"*{each}" for suffix in _DOCUMENT_SUFFIXES for each in (suffix, suffix.upper())]
    return list(filter(is_document, select_files(root, patterns, watched)))


def select_files(
    path: Path,
    include: Sequence[str] = (),
    watched: Collection[Path] = (),
    needed: Collection[Path] = (),
    *,
    within: Collection[str] | None = None,
) -> list[Path]:
    """The files of the bundle, relative to its root. A single file takes only its neighbours.

    `needed` are files and folders that tasks name. They go whatever their type, unless ignored.
    A dbt project's settings bring the rest of that project along. `within` names the only files and
    folders at the top to look at, beside those that hold what is needed.
    """
    from headrace.kinds.dbt.project import node_files, other_files

    for pattern in filterfalse(is_pattern, include):
        raise DefinitionError(f"include: {pattern!r} is not a pattern. Write folders with '/'.")
    root, included = root_of(path), GitIgnoreSpec.from_lines(include)
    if is_document(path) and holds_bundle(root):
        path = root
    dbt_nodes = {node for file in needed for node in node_files(root, file, read_patterns)}
    needed = {*needed, *(other for file in needed for other in other_files(root, file))}

    tops = {*(within or ()), *(p for f in (*needed, *dbt_nodes) for p in f.parts[:1])}

    def is_beside_or_in_package(relative: Path) -> bool:
        return len(relative.parts) == 1 or (root / relative.parts[0] / "__init__.py").exists()

    def is_worth_entering(relative: Path) -> bool:
        return (
            path.is_dir() or bool(include or needed) or is_beside_or_in_package(relative / "file")
        )

    def walk(relative: Path, outer: Ignores) -> Iterator[Path]:
        folder, ignores = root / relative, outer.entering(relative)
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            child = relative / entry.name
            is_hidden = entry.name.startswith(".") and child not in needed
            is_elsewhere = within is not None and child.parts[0] not in tops
            if is_hidden or is_elsewhere or ignores.match(child, is_folder=entry.is_dir()):
                continue
            if entry.is_file():
                yield child
            elif entry.is_dir() and is_worth_entering(child) and _holds_code(root / child, watched):
                yield from walk(child, ignores)

    files = {
        file
        for file in walk(Path(), Ignores.above(root))
        if included.match_file(file)
        or any(each in needed for each in (file, *file.parents))
        or ((path.is_dir() or is_beside_or_in_package(file)) and _is_code(root / file))
    }
    for file in (file for file in files if re.search("[\ud800-\udfff]", str(file))):
        raise DefinitionError(f"The name of the file {os.fsencode(file)!r} is not text. Rename it.")
    # dbt would build the rest without them, and succeed.
    if lost := [
        f for f in sorted(dbt_nodes - files) if not is_in_headraceignore(root.resolve() / f)
    ]:
        others = f" Nor would {len(lost) - 1:,} more." if len(lost) > 1 else ""
        raise DefinitionError(
            f"dbt's {lost[0]} would not reach the runners: git ignores it, or its folder is "
            f"watched.{others} To ship it, repeat git's pattern in .headraceignore with a '!' in "
            "front. To run without it, list it there with no '!'."
        )
    return sorted(files if path.is_dir() else files | {Path(path.name)})


def _holds_code(folder: Path, watched: Collection[Path]) -> bool:
    real = folder.resolve()
    is_loop = folder.is_symlink() and any(each.resolve() == real for each in folder.parents)
    return not (
        is_loop
        or real in watched
        or folder.name in _NEVER_ENTERED
        or not os.access(folder, os.R_OK | os.X_OK)
        or any((folder / mark).exists() for mark in _MARKS_OF_AN_ENVIRONMENT)
    )


def _is_code(file: Path) -> bool:
    return file.suffix.lower() in _SOURCE_SUFFIXES or is_program(file)


def is_program(file: Path) -> bool:
    if not os.access(file, os.R_OK | os.X_OK):
        return False
    with file.open("rb") as opened:
        return opened.read(4).startswith(_PROGRAM_STARTS)
