"""The archive in which a project's files, and its requirement files, reach the runners."""

import codecs
import io
import json
import os
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from headrace.bundles.selection import SHELL_SUFFIXES, is_program
from headrace.kinds.scripts import CHECKSUMS
from headrace_model import limits
from headrace_model.errors import DefinitionError

_REQUIREMENTS = ".requirements"  # hidden, so that no file of the project can be there


def name_in_bundle(file: Path) -> str:
    """A file above the project goes in a hidden folder, which says how far above."""
    levels = file.parts.count(os.pardir)
    return (Path(f".above-{levels}", *file.parts[levels:]) if levels else file).as_posix()


def pack(
    root: Path, files: Sequence[Path], requirements: Mapping[str, bytes] | None = None
) -> bytes:
    """The same files always give the same bytes."""
    added = {
        Path(_REQUIREMENTS, name): content for name, content in sorted((requirements or {}).items())
    }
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
            content, is_script = (root / file).read_bytes(), file.suffix in SHELL_SUFFIXES
            if is_script:  # bash chokes on what Windows editors add
                content = content.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
            mode = 0o555 if is_script or is_program(root / file) else 0o444
            _add(zipped, name_in_bundle(file), content, mode)
        for file, content in added.items():
            _add(zipped, file.as_posix(), content)
    return archive.getvalue()


def add_file(bundle: bytes, name: str, content: bytes) -> bytes:
    archive = io.BytesIO(bundle)
    with zipfile.ZipFile(archive, "a") as zipped:
        _add(zipped, name, content)
    return archive.getvalue()


def _add(zipped: zipfile.ZipFile, name: str, content: bytes, mode: int = 0o444) -> None:
    entry = zipfile.ZipInfo(name)
    entry.external_attr = mode << 16
    zipped.writestr(entry, content, zipfile.ZIP_DEFLATED)


def names_in(bundle: bytes) -> list[str]:
    with zipfile.ZipFile(io.BytesIO(bundle)) as zipped:
        return zipped.namelist()


def unpack(bundle: bytes, folder: Path) -> None:
    folder.mkdir(parents=True)
    with zipfile.ZipFile(io.BytesIO(bundle)) as zipped:
        for entry in zipped.infolist():
            os.chmod(zipped.extract(entry, folder), (entry.external_attr >> 16) & 0o555)
        checksums = {entry.filename: entry.CRC for entry in zipped.infolist()}
    (folder / CHECKSUMS).write_text(json.dumps(checksums))


def has_requirement_files(unpacked: Path) -> bool:
    return os.path.exists(f"{unpacked}/{_REQUIREMENTS}")


def requirement_files_in(unpacked: Path) -> dict[str, bytes]:
    folder = unpacked / _REQUIREMENTS
    files = filter(Path.is_file, folder.rglob("*"))
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}
