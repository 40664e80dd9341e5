"""Lists a folder at a URL, through fsspec. Everything here blocks."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from headrace_model.errors import UsageError
from headrace_trigger.sources.files import sftp
from headrace_trigger.sources.files.patterns import Names, Pattern, describe_bad_name, is_utf8
from headrace_trigger.sources.files.settling import Stamp

Details = dict[str, Any]  # of one entry; each file system has keys of its own

_EXTRAS = {"s3": "s3", "s3a": "s3", "sftp": "sftp", "ssh": "sftp"}
_SSH_SECONDS = 20  # paramiko would wait for ever on a server that has gone silent
_SSH_DEFAULTS = dict.fromkeys(("timeout", "banner_timeout", "channel_timeout"), _SSH_SECONDS)
_TIME_KEYS = ("LastModified", "mtime", "last_modified", "updated", "created")
_TAG_KEYS = ("ETag", "etag", "md5Hash")


class Listing(NamedTuple):
    matches: dict[str, Stamp]  # by URL
    others: set[str]  # among which are the markers
    problems: list[str]


class Store:
    """One connection."""

    def __init__(self, url: str, options: dict[str, Any], pattern: Pattern) -> None:
        self._url = url
        self._pattern = pattern
        protocol = url.partition("://")[0]
        self._is_ssh = _EXTRAS.get(protocol) == "sftp"
        options = (_SSH_DEFAULTS if self._is_ssh else {}) | options
        try:
            from fsspec.core import url_to_fs

            self._system, root = url_to_fs(url, **options, skip_instance_cache=True)
        except ImportError as error:
            raise UsageError(_how_to_install(protocol, error)) from None
        self._root: str = root.rstrip("/")
        if self._is_ssh:
            self._system.ftp.get_channel().settimeout(options["timeout"])

    def close(self) -> None:
        if self._is_ssh:
            self._system.client.close()

    def read(self) -> Listing:
        self._system.invalidate_cache()
        listing = Listing({}, set(), [])
        for details in self._files(listing.problems):
            names = self._names(details)
            url = "/".join((self._url, *names))
            # An empty name is the placeholder that some tools make to stand for a folder.
            if not (all(names) and self._pattern.matches(names)):
                listing.others.add(url)
            elif is_utf8(url):
                listing.matches[url] = _stamp(details)
            else:
                listing.problems.append(describe_bad_name(url))
        return listing

    def _files(self, problems: list[str]) -> Iterator[Details]:
        is_object_store = self._system.async_impl
        try:
            if is_object_store and self._pattern.has_any_depth:
                yield from self._system.find(self._root, detail=True).values()  # one flat listing
            else:
                yield from self._walk(self._root or "/", problems)
        except FileNotFoundError:
            # An object store has no empty folders: only its bucket can be missing.
            if not (is_object_store and self._system.exists(self._root.partition("/")[0])):
                problems.append(f"{self._url} does not exist. It is watched once it does.")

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
                        details = self._system.info(details["name"])
                    if details["type"] != "directory":
                        yield details
            except PermissionError:
                problems.append(f"Cannot read {'/'.join((self._url, *names))}: Permission denied.")

    def _entries(self, folder: str) -> list[Details]:
        if self._is_ssh:
            return sftp.list_folder(self._system.ftp, folder)
        return list(self._system.ls(folder, detail=True))

    def _names(self, details: Details) -> Names:
        return tuple(details["name"][len(self._root) + 1 :].split("/"))


def _stamp(details: Details) -> Stamp:
    modified = next((details[key] for key in _TIME_KEYS if details.get(key)), 0)
    if isinstance(modified, str):
        modified = datetime.fromisoformat(modified)
    seconds = modified.timestamp() if isinstance(modified, datetime) else modified
    tag = next((str(details[key]) for key in _TAG_KEYS if details.get(key)), "")
    return Stamp(details["size"] or 0, round(seconds * 1e6) * 1000, tag)


def _how_to_install(protocol: str, error: ImportError) -> str:
    if extra := _EXTRAS.get(protocol):
        return (
            f"Watching {protocol}:// needs headrace[{extra}]. "
            f'In a clone of Headrace, run: pip install ".[{extra}]"'
        )
    return f"Watching {protocol}:// needs fsspec and its package for that protocol: {error}"
