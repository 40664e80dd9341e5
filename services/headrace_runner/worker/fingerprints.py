"""Digests of what a cached task's result depends on: data, files, secrets and packages."""

import hashlib
import os
import stat
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path, PurePath
from typing import Any

import msgspec

from headrace.values.references import TableHost, TableReference, with_tables_as
from headrace.values.shapes import field_names
from headrace_events.messages.payloads import digest_of
from headrace_events.messages.work import Event

# How long a file system may give the same time to two changes: most, and those with whole seconds.
_TICK_SECONDS, _COARSE_TICK_SECONDS = 0.02, 2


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
    """The version of each file or folder that a value names."""
    return {str(path): _version(path, code_dir) for path in set(_paths_in(value))}


def of_arrivals(events: Iterable[Event]) -> list[tuple[str, Any]]:
    """Only its event has the version of a file at a URL."""
    at_urls = (each for each in events if each.kind == "file" and "://" in each.name)
    return [(each.name, each.data) for each in at_urls]


def _paths_in(value: Any) -> Iterator[Path]:
    cls = type(value)
    if value is None or cls in (int, float, bool):
        return
    if isinstance(value, PurePath | str):
        if (name := os.fspath(value)).startswith("~/"):  # as pandas and others take it
            name = os.path.expanduser(name)
        if isinstance(value, PurePath) or _is_path(name):
            yield Path(name)
    elif isinstance(value, Mapping):
        yield from _paths_in([*value, *value.values()])
    elif isinstance(value, list | tuple | set | frozenset):
        for each in value:
            yield from _paths_in(each)
    else:
        yield from _paths_in([getattr(value, name, None) for name in field_names(cls) or ()])


def _is_path(text: str) -> bool:
    """A folder needs a slash and a name, as text such as "data" or "/" seldom means one."""
    return os.path.isfile(text) or ("/" in text and bool(text.strip("./")) and os.path.isdir(text))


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
            _wait_for_next_tick(status.st_ctime_ns)
            yield path, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        elif (folder := (status.st_dev, status.st_ino)) not in folders:  # links may form a circle
            folders.add(folder)
            yield path
            for name in sorted(os.listdir(path)):
                yield from _states(os.path.join(path, name), by_content, folders)
    except OSError as error:
        yield path, error.errno


def _wait_for_next_tick(changed_ns: int) -> None:
    """Until then, another change could leave the file with the same times."""
    tick = _TICK_SECONDS if changed_ns % 10**9 else _COARSE_TICK_SECONDS
    if -tick < (age := time.time() - changed_ns / 1e9) < tick:
        time.sleep(tick - age)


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
