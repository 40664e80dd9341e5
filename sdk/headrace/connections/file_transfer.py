"""Reads and writes single files: local ones, those on the web, and those of fsspec."""

import os
import posixpath
import secrets
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any, BinaryIO

from headrace.connections.file_systems import Connection, Details, modified_seconds
from headrace.execution.cleanup import unless_finished
from headrace.templating.locations import is_web
from headrace_model.errors import HeadraceError

_CHUNK = 1024 * 1024
_CHANGED = "The source changed while it was read. Wait for it first, with wait_for_file."


@contextmanager
def reading(location: str, options: dict[str, Any]) -> Iterator[Iterator[bytes]]:
    """The file's chunks. Unless they were all of one version of it, reading them raises."""
    if is_web(location):
        from headrace.connections.web import WHOLE_FILE, describe, requesting_file

        with requesting_file(location, options.get("headers", {})) as response:
            if response.status_code not in WHOLE_FILE:
                raise HeadraceError(f"{describe(response)}, and not with the whole file.")
            yield response.iter_raw()
    elif "://" in location:
        with closing(Connection(location, options)) as at:
            # An object store would open a folder as a file that is empty.
            if (details := at.system.info(at.path))["type"] == "directory":
                raise IsADirectoryError("The source is a folder, and not one file.")
            with at.system.open(at.path, "rb") as file:
                yield _read_remote(at, file, details)
    else:
        with open(location, "rb") as file:
            yield _read_local(file)


def _read_local(file: BinaryIO) -> Iterator[bytes]:
    before = os.fstat(file.fileno())
    yield from iter(partial(file.read, _CHUNK), b"")
    after = os.fstat(file.fileno())
    has_changed = (before.st_size, before.st_mtime_ns) != (after.st_size, after.st_mtime_ns)
    if has_changed and stat.S_ISREG(before.st_mode):
        raise OSError(_CHANGED)


def _read_remote(at: Connection, file: BinaryIO, before: Details) -> Iterator[bytes]:
    size = 0
    while chunk := file.read(_CHUNK):
        size += len(chunk)
        yield chunk
    # paramiko takes a connection that was reset for the end of the file.
    if size < (before["size"] or 0):
        raise OSError(f"The source ended after {size:,} of its {before['size']:,} bytes.")
    with suppress(FileNotFoundError):  # some servers remove a file once it has been read
        after = at.system.info(at.path)
        if (before["size"], modified_seconds(before)) != (after["size"], modified_seconds(after)):
            raise OSError(_CHANGED)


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
    temporary = _temporary_path(path)
    with unless_finished(partial(_remove, os.remove, temporary)):
        with open(temporary, "xb", opener=partial(os.open, mode=mode)) as file:
            with suppress(FileNotFoundError):  # a private file stays private
                os.chmod(temporary, os.stat(path).st_mode & 0o777)
            size = sum(map(file.write, chunks))
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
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
    temporary, size = _temporary_path(at.path), 0
    create, replace = partial(at.system.open, temporary, "wb"), at.system.mv
    if at.is_ssh:
        from headrace.connections import paramiko_internals, sftp_uploads

        create = partial(paramiko_internals.creating, at.system.ftp, temporary, at.path)
        replace = partial(sftp_uploads.replace, at.system.ftp)
    with unless_finished(partial(_remove, at.system.rm_file, temporary)):
        with create() as file:
            for chunk in chunks:
                file.write(chunk)
                size += len(chunk)
        with suppress(PermissionError):  # a drop box may not show what it holds
            if (stored := at.system.size(temporary)) is not None and stored < size:
                raise OSError(f"The server stored {stored:,} of the {size:,} bytes.")
        replace(temporary, at.path)
    return size


def _temporary_path(path: str) -> str:
    """Hidden and temporary, so that neither FileArrival nor another tool takes it."""
    return posixpath.join(posixpath.dirname(path), f".headrace-{secrets.token_hex(8)}.part")


def _remove(remove: Callable[[str], object], path: str) -> None:
    with suppress(FileNotFoundError):
        remove(path)
