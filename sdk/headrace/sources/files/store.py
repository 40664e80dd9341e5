"""Lists a folder at a URL, through fsspec. Everything here blocks."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from headrace.connections.file_systems import Connection, Details, modified_seconds
from headrace.sources.files.patterns import Names, Pattern, describe_bad_name, is_utf8
from headrace.sources.files.settling import Stamp

_TAG_KEYS = ("ETag", "etag", "md5Hash")


class Listing(NamedTuple):
    matches: dict[str, Stamp]  # by URL
    others: dict[str, Stamp]  # among which are the markers
    problems: list[str]


class Store(Connection):
    def __init__(self, url: str, options: dict[str, Any], pattern: Pattern) -> None:
        super().__init__(url, options)
        self._url = url
        self._pattern = pattern

    def read(self) -> Listing:
        listing = Listing({}, {}, [])
        for details in self._files(listing.problems):
            names = self._names(details)
            url = "/".join((self._url, *names))
            # An empty name is the placeholder that some tools make to stand for a folder.
            if not (all(names) and self._pattern.matches(names)):
                listing.others[url] = _stamp(details)
            elif is_utf8(url):
                listing.matches[url] = _stamp(details)
            else:
                listing.problems.append(describe_bad_name(url))
        return listing

    def _files(self, problems: list[str]) -> Iterator[Details]:
        is_object_store = self.system.async_impl
        try:
            if is_object_store and self._pattern.has_any_depth:
                yield from self._flat_listing()
            else:
                yield from self._walk(self.path or "/", problems)
        except FileNotFoundError:
            # An object store has no empty folders: only its bucket can be missing.
            if not (is_object_store and self._has_bucket()):
                problems.append(f"{self._url} does not exist. It is watched once it does.")

    def _flat_listing(self) -> list[Details]:
        bucket, _, folder = self.path.partition("/")
        if self.is_s3 and folder:
            # Given an empty folder, s3fs asks for an object of its name, which may be forbidden.
            return list(self.system.find(bucket, prefix=f"{folder}/", detail=True).values())
        return list(self.system.find(self.path, detail=True).values())

    def _has_bucket(self) -> bool:
        if not self.is_s3:
            return bool(self.system.exists(self.path.partition("/")[0]))
        try:
            self._flat_listing()  # a policy may allow no question about the bucket itself
        except FileNotFoundError:
            return False
        return True

    def _walk(self, folder: str, problems: list[str]) -> Iterator[Details]:
        for details in self._entries(folder):
            if not details["name"].rstrip("/").startswith(f"{folder.rstrip('/')}/"):
                continue  # the folder itself
            names = self._names(details)
            try:
                with suppress(FileNotFoundError):  # gone since it was listed
                    if details["type"] == "directory":
                        if all(names) and self._pattern.may_hold_matches(names):
                            yield from self._walk(details["name"], problems)
                        continue
                    is_link = details["type"] == "link" and is_utf8(details["name"])
                    if is_link and self._pattern.matches(names):
                        details = self.system.info(details["name"])
                    if details["type"] != "directory":
                        yield details
            except PermissionError:
                problems.append(f"Cannot read {'/'.join((self._url, *names))}: Permission denied.")

    def _entries(self, folder: str) -> list[Details]:
        if self.is_ssh:
            from headrace.connections.paramiko_internals import list_folder

            return list_folder(self.system.ftp, folder)
        return list(self.system.ls(folder, detail=True))

    def _names(self, details: Details) -> Names:
        return tuple(details["name"][len(self.path) + 1 :].split("/"))


def _stamp(details: Details) -> Stamp:
    tag = next((str(details[key]) for key in _TAG_KEYS if details.get(key)), "")
    return Stamp(details["size"] or 0, round(modified_seconds(details) * 1e6) * 1000, tag)
