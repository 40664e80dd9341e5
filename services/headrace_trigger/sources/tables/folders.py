"""A folder of a table's own files, on this machine or behind a URL."""

import os
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Protocol

from headrace_trigger.sources.tables.extras import importing

_EXTRA_BY_SCHEME = {"s3": "s3", "s3a": "s3", "sftp": "sftp", "ssh": "sftp"}


class Folder(Protocol):
    """Only what is absent reads as empty. What cannot be read raises."""

    def files(self) -> dict[str, float]:
        """When each file was last modified, by name."""

    def read(self, name: str, limit: int | None = None) -> bytes | None: ...


def open_folder(location: str, options: dict[str, Any]) -> Folder:
    return _Remote(location, options) if "://" in location else _Local(Path(location))


class _Local:
    def __init__(self, path: Path) -> None:
        self._path = path

    def files(self) -> dict[str, float]:
        files = {}
        with suppress(FileNotFoundError), os.scandir(self._path) as entries:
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


class _Remote:
    def __init__(self, url: str, options: dict[str, Any]) -> None:
        scheme = url.partition("://")[0]
        with importing(_EXTRA_BY_SCHEME.get(scheme, "delta")):
            import fsspec

            if scheme in _EXTRA_BY_SCHEME:  # for the others, fsspec names the package itself
                fsspec.get_filesystem_class(scheme)
        uncached = {"skip_instance_cache": True, "use_listings_cache": False}
        self._store, self._path = fsspec.core.url_to_fs(url, **options | uncached)

    def files(self) -> dict[str, float]:
        try:
            entries = self._store.ls(self._path, detail=True)
        except FileNotFoundError:
            return {}
        return {entry["name"].rpartition("/")[2]: _modified(entry) for entry in entries}

    def read(self, name: str, limit: int | None = None) -> bytes | None:
        span = {"start": 0, "end": limit} if limit else {}
        try:
            return bytes(self._store.cat_file(f"{self._path}/{name}", **span))
        except FileNotFoundError:
            return None


def _modified(entry: dict[str, Any]) -> float:
    """Each file system has its own word for it, and its own type."""
    for key in ("LastModified", "last_modified", "mtime", "created"):
        match entry.get(key):
            case datetime() as moment:
                return moment.timestamp()
            case int() | float() as seconds:
                return seconds
    return 0
