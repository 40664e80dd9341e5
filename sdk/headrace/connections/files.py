"""Reads and writes single files: local ones, those on the web, and those of fsspec."""

import os
import posixpath
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

from headrace.connections.file_systems import Connection
from headrace.kinds.stopping import unless_finished
from headrace.templating.locations import is_web
from headrace_model.errors import HeadraceError

_CHUNK = 1024 * 1024


@contextmanager
def reading(location: str, options: dict[str, Any]) -> Iterator[Iterator[bytes]]:
    if is_web(location):
        from headrace.connections.web import describe, requesting

        headers = {"accept-encoding": "identity", **options.get("headers", {})}
        with requesting("GET", location, headers) as response:
            if not response.is_success:
                raise HeadraceError(f"{describe(response)}.")
            yield response.iter_raw()
    elif "://" in location:
        with closing(Connection(location, options)) as at:
            # An object store would open a folder as a file that is empty.
            if at.system.info(at.path)["type"] == "directory":
                raise IsADirectoryError("The source is a folder, and not one file.")
            with at.system.open(at.path, "rb") as file:
                yield iter(partial(file.read, _CHUNK), b"")
    else:
        with open(location, "rb") as file:
            yield iter(partial(file.read, _CHUNK), b"")


def write_whole(location: str, options: dict[str, Any], chunks: Iterable[bytes], mode: int) -> int:
    """The file appears complete, or stays as it was. Gives its size.

    A new local file gets `mode`, less the umask. One that is replaced keeps its own.
    """
    if "://" not in location:
        return _write_local(location, chunks, mode)
    with closing(Connection(location, options)) as at:
        write = _write_object if at.system.async_impl else _write_and_rename
        return write(at, chunks)


def _write_local(path: str, chunks: Iterable[bytes], mode: int) -> int:
    if os.path.exists(path) and not os.path.isfile(path):
        raise FileExistsError("The target is a device, a pipe or a folder, and not a file.")
    os.makedirs(os.path.dirname(path), exist_ok=True)
    draft = _draft_of(path)
    with unless_finished(partial(_remove, os.remove, draft)):
        with open(draft, "xb", opener=partial(os.open, mode=mode)) as file:
            with suppress(FileNotFoundError):  # a private file stays private
                os.chmod(draft, os.stat(path).st_mode & 0o777)
            size = sum(map(file.write, chunks))
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    _sync_folder(os.path.dirname(path))
    return size


def _sync_folder(path: str) -> None:
    """Or a power cut could undo the copy after a later task has removed its source."""
    with suppress(OSError):  # a drop box cannot be opened, and some mounts cannot do this
        folder = os.open(path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _write_object(at: Connection, chunks: Iterable[bytes]) -> int:
    # Closing would otherwise publish whatever had been written, even after an error.
    file = at.system.open(at.path, "wb", autocommit=False)

    def abandon() -> None:
        file.discard()
        file.closed = True  # or it would be flushed when it is collected

    with unless_finished(abandon):
        size = sum(map(file.write, chunks))
        file.close()
        file.commit()
    return size


def _write_and_rename(at: Connection, chunks: Iterable[bytes]) -> int:
    if at.system.isdir(at.path):
        raise IsADirectoryError("The target is a folder. To copy into it, end it with '/'.")
    at.system.makedirs(posixpath.dirname(at.path), exist_ok=True)
    draft, size = _draft_of(at.path), 0
    with unless_finished(partial(_remove, at.system.rm_file, draft)):
        with at.system.open(draft, "wb") as file:
            for chunk in chunks:
                file.write(chunk)
                size += len(chunk)
        at.system.mv(draft, at.path)
    return size


def _draft_of(path: str) -> str:
    """Hidden and temporary, so that neither FileArrival nor another tool takes it."""
    return posixpath.join(posixpath.dirname(path), f".headrace-{secrets.token_hex(8)}.part")


def _remove(remove: Callable[[str], object], path: str) -> None:
    with suppress(FileNotFoundError):
        remove(path)
