"""Digests of what a cached task's result depends on: data, files, secrets and packages."""

import hashlib
import os
import stat
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from headrace.values.references import TableHost, TableReference, with_tables_as
from headrace.values.shapes import field_names
from headrace_events.messages.payloads import digest_of


def of_data(data: Any, host: TableHost) -> str:
    """A table counts by its content, and not by where it is stored."""

    def of_table(reference: TableReference) -> Any:
        if reference.blob or reference.inline is not None:
            content = reference.blob.digest if reference.blob else reference.inline
            return {reference.type: content}
        with host.fetch_table(reference, copy := host.new_file()).open("rb") as file:
            copy.unlink(missing_ok=True)
            return {reference.type: hashlib.file_digest(file, "sha256").hexdigest()}

    return digest_of(msgspec.json.encode(with_tables_as(of_table, data)))


def of_files(value: Any, code_dir: Path) -> dict[str, str]:
    """The version of each Path in a value."""
    return {str(path): _version(path, code_dir) for path in _paths_in(value)}


def _paths_in(value: Any) -> Iterator[Path]:
    cls = type(value)
    if value is None or cls in (str, int, float, bool):
        return
    if isinstance(value, Path):
        yield value
    elif isinstance(value, Mapping):
        yield from _paths_in([*value, *value.values()])
    elif isinstance(value, list | tuple | set | frozenset):
        for each in value:
            yield from _paths_in(each)
    else:
        yield from _paths_in([getattr(value, name, None) for name in field_names(cls) or ()])


def _version(path: Path, code_dir: Path) -> str:
    # Each runner has its own copy of the project's files, with other times.
    by_content = Path(os.path.abspath(path)).is_relative_to(code_dir)
    return digest_of(repr(list(_states(str(path), by_content, set()))).encode())


def _states(path: str, by_content: bool, folders: set[tuple[int, int]]) -> Iterator[object]:
    """Of a file, or of all in a folder. The change time shows a copy that kept the other one."""
    try:
        status = os.stat(path)
        if by_content and stat.S_ISREG(status.st_mode):
            yield path, digest_of(Path(path).read_bytes())
        elif not stat.S_ISDIR(status.st_mode):
            yield path, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        elif (folder := (status.st_dev, status.st_ino)) not in folders:  # links may form a circle
            folders.add(folder)
            yield path
            for name in sorted(os.listdir(path)):
                yield from _states(os.path.join(path, name), by_content, folders)
    except OSError as error:
        yield path, error.errno


@lru_cache(maxsize=64)
def of_secret(value: str, salt: str) -> str:
    """Slow, as for a stored password, so that a key on the bus is no quick test of a guess."""
    secret = value.encode(errors="surrogateescape")
    return hashlib.scrypt(secret, salt=salt.encode(), n=2**14, r=8, p=1).hex()


def of_packages() -> list[str]:
    """What is installed, as the same requirements may give other versions on another day."""
    found = {sys.version}
    for folder in sys.path:
        with suppress(OSError):
            found.update(name for name in os.listdir(folder) if name.endswith("-info"))
    return sorted(found)
