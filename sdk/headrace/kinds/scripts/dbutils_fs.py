"""`dbutils.fs`, on the folders and URLs that stand for a workspace's paths."""

import os
import posixpath
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

from headrace.connections.file_systems import Connection, modified_seconds
from headrace.kinds.scripts.mapped_paths import MappedPaths, how_to_map
from headrace_model.errors import BadValue

_START = re.compile(r"(\w+://[^/]*|\w+:)?/*")


class FileInfo(NamedTuple):
    path: str
    name: str
    size: int
    modificationTime: int

    def isDir(self) -> bool:
        return self.name.endswith("/")

    def isFile(self) -> bool:
        return not self.isDir()


class Files:
    """As on Databricks, only a `file:` path is the machine's own, so `rm("/tmp", True)` is safe."""

    def __init__(self, paths: MappedPaths) -> None:
        self._paths = paths

    def ls(self, dir: str) -> list[FileInfo]:
        with self._existing(dir) as at:
            if not at.system.isdir(at.path):
                return [_info(posixpath.dirname(_in_full(dir)), at.system.info(at.path))]
            entries = (each for each in at.system.ls(at.path, detail=True) if _is_shown(each, at))
            return sorted(_info(_in_full(dir), each) for each in entries)

    def head(self, file: str, maxBytes: int = 65536, max_bytes: int | None = None) -> str:
        with self._existing(file) as at, at.system.open(at.path) as opened:
            return str(opened.read(max_bytes or maxBytes), errors="replace")

    def put(self, file: str, contents: str, overwrite: bool = False) -> bool:
        with self._open(file) as at:
            if not overwrite and at.system.exists(at.path):
                raise FileExistsError(f"{file} already exists. Pass overwrite=True to replace it.")
            with _writing(at, at.path) as opened:
                opened.write(contents.encode())
        return True

    def mkdirs(self, dir: str) -> bool:
        with self._open(dir) as at:
            at.system.makedirs(at.path, exist_ok=True)
        return True

    def rm(self, dir: str, recurse: bool = False) -> bool:
        with self._open(dir) as at:
            _refuse_root(dir)
            if not at.system.exists(at.path):
                return False
            if not at.system.isdir(at.path):
                _remove_file(at, at.path)
            elif recurse or not at.system.ls(at.path):
                at.system.rm(at.path, recursive=True)
            else:
                raise IsADirectoryError(f"{dir} is a folder with files in it. Pass recurse=True.")
        return True

    def cp(self, from_: str, to: str, recurse: bool = False) -> bool:
        with self._existing(from_) as source, self._open(to) as target:
            into = target.path
            if source.system.isdir(source.path):
                if not recurse:
                    raise IsADirectoryError(f"{from_} is a folder. Pass recurse=True.")
            elif to.endswith("/") or target.system.isdir(into):
                into = f"{into}/{posixpath.basename(source.path)}"
            names = source.system.find(source.path, withdirs=True)
            copies = {name: into + name.removeprefix(source.path) for name in names}
            if type(source.system) is type(target.system) and _writes_into(source, copies):
                raise OSError(f"{from_} cannot be copied or moved into itself.")
            for name, copy in copies.items():
                if source.system.isdir(name):
                    target.system.makedirs(copy, exist_ok=True)
                    continue
                with source.system.open(name) as read, _writing(target, copy) as written:
                    shutil.copyfileobj(read, written)
        return True

    def mv(self, from_: str, to: str, recurse: bool = False) -> bool:
        _refuse_root(from_)
        return self.cp(from_, to, recurse) and self.rm(from_, recurse)

    def _open(self, path: str) -> closing[Connection]:
        in_full = _in_full(path)
        place = self._paths.place_of(in_full)
        if place is None and in_full.startswith("dbfs:"):
            raise BadValue(how_to_map(path, "a folder or URL"))
        return closing(Connection(place or in_full.removeprefix("file:"), {}))

    @contextmanager
    def _existing(self, path: str) -> Iterator[Connection]:
        with self._open(path) as at:
            if not at.system.exists(at.path):
                # Notebooks look for Java's name in the message, to test whether a path exists.
                raise FileNotFoundError(f"java.io.FileNotFoundException: {path} does not exist.")
            yield at


def _in_full(path: str) -> str:
    """With its scheme, and with no `..` that could lead out of a mapped folder."""
    start = _START.match(path := re.sub(r"^/dbfs/", "dbfs:/", path))
    assert start
    return (start[1] or "dbfs:") + posixpath.normpath(f"/{path[start.end() :]}")


def _refuse_root(path: str) -> None:
    """It is what a path made from an empty parameter comes to."""
    if _in_full(path) in ("dbfs:/", "file:/"):
        raise BadValue(f"{path!r} is the root, which cannot be removed or moved. Name a folder.")


def _writes_into(source: Connection, copies: dict[str, str]) -> bool:
    """Links give a local file several names."""
    real: Callable[[str], str] = os.path.realpath if "file" in source.system.protocol else str
    inside = f"{real(source.path)}/"
    return any(
        f"{real(copy)}/".startswith(inside) or real(copy) == real(name)
        for name, copy in copies.items()
    )


def _info(folder: str, details: dict[str, Any]) -> FileInfo:
    is_folder = details["type"] == "directory"
    name = posixpath.basename(details["name"].rstrip("/")) + "/" * is_folder
    size, modified = 0 if is_folder else details["size"], int(1000 * modified_seconds(details))
    return FileInfo(f"{folder.rstrip('/')}/{name}", name, size, modified)


def _checksum_of(file: str) -> str:
    """Spark keeps one beside each local file that it writes, and fails if they come to differ."""
    folder, name = posixpath.split(file)
    return f"{folder}/.{name}.crc"


def _is_shown(details: dict[str, Any], folder: Connection) -> bool:
    name = details["name"].rstrip("/")
    return name != folder.path and not re.search(r"/\.[^/]+\.crc$", name)


def _remove_file(at: Connection, file: str) -> None:
    for each in filter(at.system.exists, (file, _checksum_of(file))):
        at.system.rm_file(each)


def _writing(at: Connection, file: str) -> Any:
    at.system.makedirs(posixpath.dirname(file), exist_ok=True)
    _remove_file(at, _checksum_of(file))
    return at.system.open(file, "wb")
