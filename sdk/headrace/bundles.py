"""Which files of a project travel to the runners, and the archive that they travel in."""

import codecs
import io
import json
import os
import re
import zipfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import filterfalse
from pathlib import Path

from pathspec import GitIgnoreSpec

from headrace.scripting import CHECKSUMS
from headrace_events.databricks_settings import holds_bundle
from headrace_model import limits
from headrace_model.errors import DefinitionError

_SHELL_SUFFIXES = (".sh", ".bash")
_SOURCE_SUFFIXES = (".py", ".pyi", ".sql", ".ipynb", ".r", ".j2", ".jinja", *_SHELL_SUFFIXES)
_DOCUMENT_SUFFIXES = (".yml", ".yaml", ".json")
# On some mounts every file is marked executable, so the mark alone proves nothing.
_PROGRAM_STARTS = (b"#!", b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
_NEVER_ENTERED = ("__pycache__", "node_modules", "site-packages")
_MARKS_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")
_IGNORE_FILES = (".gitignore", ".headraceignore")
_RECIPE = ".requirements"  # hidden, so that no file of the project can be there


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


def name_in_bundle(file: Path) -> str:
    """A file above the project goes in a hidden folder, which says how far above."""
    levels = file.parts.count(os.pardir)
    return (Path(f".above-{levels}", *file.parts[levels:]) if levels else file).as_posix()


def select_documents(root: Path, watched: Collection[Path]) -> list[Path]:
    patterns = [f"*{each}" for suffix in _DOCUMENT_SUFFIXES for each in (suffix, suffix.upper())]
    return list(filter(is_document, select_files(root, patterns, watched)))


def select_files(
    path: Path,
    include: Sequence[str] = (),
    watched: Collection[Path] = (),
    needed: Collection[Path] = (),
) -> list[Path]:
    """The files of the bundle, relative to its root. A single file takes only its neighbours.

    `needed` are files and folders that tasks name. They go whatever their type, unless ignored.
    """
    for pattern in filterfalse(is_pattern, include):
        raise DefinitionError(f"include: {pattern!r} is not a pattern. Write folders with '/'.")
    root, included = root_of(path), GitIgnoreSpec.from_lines(include)
    if is_document(path) and holds_bundle(root):
        path = root

    def is_beside_or_in_package(relative: Path) -> bool:
        return len(relative.parts) == 1 or (root / relative.parts[0] / "__init__.py").exists()

    def is_worth_entering(relative: Path) -> bool:
        return (
            path.is_dir() or bool(include or needed) or is_beside_or_in_package(relative / "file")
        )

    def walk(relative: Path, ignores: list[tuple[Path, GitIgnoreSpec]]) -> Iterator[Path]:
        folder = root / relative
        for file in (folder / name for name in _IGNORE_FILES if (folder / name).is_file()):
            lines = file.read_text(encoding="utf-8-sig", errors="replace").splitlines()
            ignores = [*ignores, (relative, GitIgnoreSpec.from_lines(filter(is_pattern, lines)))]
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            child, slash = relative / entry.name, "/" if entry.is_dir() else ""
            is_hidden = entry.name.startswith(".") and child not in needed
            if is_hidden or _is_ignored(child, slash, ignores):
                continue
            if entry.is_file():
                yield child
            elif slash and is_worth_entering(child) and _holds_code(root / child, watched):
                yield from walk(child, ignores)

    files = {
        file
        for file in walk(Path(), [])
        if included.match_file(file)
        or any(each in needed for each in (file, *file.parents))
        or ((path.is_dir() or is_beside_or_in_package(file)) and _is_code(root / file))
    }
    for file in (file for file in files if re.search("[\ud800-\udfff]", str(file))):
        raise DefinitionError(f"The name of the file {os.fsencode(file)!r} is not text. Rename it.")
    return sorted(files if path.is_dir() else files | {Path(path.name)})


def is_pattern(line: str) -> bool:
    """Git passes over the lines that are not."""
    try:
        GitIgnoreSpec.from_lines([line])
    except (ValueError, re.error):
        return False
    return True


def _is_ignored(path: Path, slash: str, ignores: Sequence[tuple[Path, GitIgnoreSpec]]) -> bool:
    verdicts = (spec.check_file(f"{path.relative_to(at)}{slash}").include for at, spec in ignores)
    return [False, *(verdict for verdict in verdicts if verdict is not None)][-1]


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
    return file.suffix.lower() in _SOURCE_SUFFIXES or _is_program(file)


def _is_program(file: Path) -> bool:
    if not os.access(file, os.R_OK | os.X_OK):
        return False
    with file.open("rb") as opened:
        return opened.read(4).startswith(_PROGRAM_STARTS)


def pack(root: Path, files: Sequence[Path], recipe: Mapping[str, bytes] | None = None) -> bytes:
    """The same files always give the same bytes."""
    added = {Path(_RECIPE, name): content for name, content in sorted((recipe or {}).items())}
    sizes = {file: (root / file).stat().st_size for file in files}
    sizes |= {file: len(content) for file, content in added.items()}
    if (total := sum(sizes.values())) > limits.BUNDLE_BYTES:
        largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:3]
        raise DefinitionError(
            f"The code is {limits.describe_size(total)}, past the bundle limit of "
            f"{limits.describe_size(limits.BUNDLE_BYTES)}. The largest files are "
            f"{', '.join(map(str, largest))}. List what runners do not need in .headraceignore."
        )
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for file in files:
            content, is_script = (root / file).read_bytes(), file.suffix in _SHELL_SUFFIXES
            if is_script:  # bash chokes on what Windows editors add
                content = content.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
            entry = zipfile.ZipInfo(name_in_bundle(file))
            entry.external_attr = (0o555 if is_script or _is_program(root / file) else 0o444) << 16
            zipped.writestr(entry, content, zipfile.ZIP_DEFLATED)
        for file, content in added.items():
            entry = zipfile.ZipInfo(file.as_posix())
            entry.external_attr = 0o444 << 16
            zipped.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return archive.getvalue()


def unpack(bundle: bytes, folder: Path) -> None:
    folder.mkdir(parents=True)
    with zipfile.ZipFile(io.BytesIO(bundle)) as zipped:
        for entry in zipped.infolist():
            os.chmod(zipped.extract(entry, folder), (entry.external_attr >> 16) & 0o555)
        checksums = {entry.filename: entry.CRC for entry in zipped.infolist()}
    (folder / CHECKSUMS).write_text(json.dumps(checksums))


def has_recipe(unpacked: Path) -> bool:
    return os.path.exists(f"{unpacked}/{_RECIPE}")


def recipe_in(unpacked: Path) -> dict[str, bytes]:
    files = filter(Path.is_file, (unpacked / _RECIPE).rglob("*"))
    return {file.relative_to(unpacked / _RECIPE).as_posix(): file.read_bytes() for file in files}
