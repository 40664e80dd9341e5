"""A table's folder, on this machine or behind a URL.

`files` gives the time of modification of each file in a sub-folder, by name. A missing folder is
empty, and a missing file reads as None. Any other failure raises.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from headrace.connections.file_systems import Connection, modified_seconds


class LocalFolder:
    def __init__(self, path: str) -> None:
        self._path = Path(path)

    def files(self, folder: str) -> dict[str, float]:
        files = {}
        with suppress(FileNotFoundError), os.scandir(self._path / folder) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    files[entry.name] = entry.stat().st_mtime
        return files

    def read(self, name: str, limit: int | None = None) -> bytes | None:
        try:
            with (self._path / name).open("rb") as file:
                return file.read(limit)
        except FileNotFoundError:
            return None

    def close(self) -> None:
        pass


class RemoteFolder(Connection):
    def files(self, folder: str) -> dict[str, float]:
        try:
            entries = self.system.ls(f"{self.path}/{folder}", detail=True)
        except FileNotFoundError:
            return {}
        return {entry["name"].rpartition("/")[2]: modified_seconds(entry) for entry in entries}

    def read(self, name: str, limit: int | None = None) -> bytes | None:
        span = {"start": 0, "end": limit} if limit else {}
        try:
            return bytes(self.system.cat_file(f"{self.path}/{name}", **span))
        except FileNotFoundError:
            return None
        except PermissionError:
            # S3 says this of a missing key too, to those who may not list the whole bucket.
            folder, _, file = name.rpartition("/")
            if file in self.files(folder):
                raise
            return None


Folder: TypeAlias = LocalFolder | RemoteFolder
