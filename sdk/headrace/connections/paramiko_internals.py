"""The SFTP requests that paramiko gets wrong. No other file uses its private parts."""

import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from paramiko import BufferedFile, SFTPAttributes  # type: ignore[import-untyped]
from paramiko.sftp import CMD_CLOSE, CMD_OPENDIR, CMD_READDIR  # type: ignore[import-untyped]

_TYPES = {stat.S_IFDIR: "directory", stat.S_IFLNK: "link"}


def list_folder(client: Any, folder: str) -> list[dict[str, Any]]:
    """Entries as fsspec gives them, with stray bytes in names escaped as `os` escapes them.

    paramiko's own listing fails whole at one name that is not UTF-8.
    """
    _, reply = client._request(CMD_OPENDIR, folder.encode(errors="surrogateescape"))
    handle = reply.get_binary()
    entries = [
        {
            "name": f"{folder.rstrip('/')}/{name}",
            "type": _TYPES.get(stat.S_IFMT(attributes.st_mode or 0), "file"),
            "size": attributes.st_size,
            "mtime": attributes.st_mtime,
        }
        for name, attributes in _read(client, handle)
        if name not in (".", "..")
    ]
    client._request(CMD_CLOSE, handle)
    return entries


def _read(client: Any, handle: bytes) -> Iterator[tuple[str, Any]]:
    with suppress(EOFError):  # how the server says that there are no more
        while True:
            _, reply = client._request(CMD_READDIR, handle)
            for _ in range(reply.get_int()):
                name, _as_ls_shows_it = reply.get_binary(), reply.get_binary()
                yield name.decode(errors="surrogateescape"), SFTPAttributes._from_msg(reply)


@contextmanager
def creating(client: Any, temporary: str, target: str) -> Iterator[Any]:
    """Open `temporary` for writing, with the permissions of the `target` that it will replace."""
    with client.open(temporary, "wb") as file:
        with suppress(OSError):  # there is no target yet, or the server has no permissions
            client.chmod(temporary, stat.S_IMODE(client.stat(target).st_mode or 0o644))
        yield file
        # Many servers store the data only now, and paramiko's own close() hides their errors.
        BufferedFile.close(file)
        client._request(CMD_CLOSE, file.handle)
