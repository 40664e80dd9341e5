"""Lists a folder over SFTP. paramiko's own listing fails whole at one name that is not UTF-8."""

import stat
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from typing import Any

_OPEN_FOLDER, _READ_FOLDER, _CLOSE = 11, 12, 4  # the protocol's numbers for these requests
_TYPES = {stat.S_IFDIR: "directory", stat.S_IFLNK: "link"}


def list_folder(client: Any, folder: str) -> list[dict[str, Any]]:
    """Entries as fsspec gives them, with stray bytes in names escaped as `os` escapes them."""
    _, reply = client._request(_OPEN_FOLDER, folder.encode(errors="surrogateescape"))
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
    client._request(_CLOSE, handle)
    return entries


def _read(client: Any, handle: bytes) -> Iterator[tuple[str, Any]]:
    attributes = import_module("paramiko").SFTPAttributes
    with suppress(EOFError):  # how the server says that there are no more
        while True:
            _, reply = client._request(_READ_FOLDER, handle)
            for _ in range(reply.get_int()):
                name, _as_ls_shows_it = reply.get_binary(), reply.get_binary()
                yield name.decode(errors="surrogateescape"), attributes._from_msg(reply)
