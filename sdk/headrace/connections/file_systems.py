"""Connects to the file system behind a URL, through fsspec. Everything here blocks."""

import json
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Any

from headrace.extras import importing
from headrace_model.errors import UsageError

Details = dict[str, Any]  # of one entry; each file system has keys of its own

_EXTRA_BY_SCHEME = {"s3": "s3", "s3a": "s3", "sftp": "sftp", "ssh": "sftp"}
_FSSPEC_ALONE = "delta"
_SSH_SECONDS = 20  # paramiko would wait for ever on a server that has gone silent
_SSH_DEFAULTS = dict.fromkeys(("timeout", "banner_timeout", "channel_timeout"), _SSH_SECONDS)
_TIME_KEYS = ("LastModified", "mtime", "last_modified", "updated", "created")


class Connection:
    def __init__(self, url: str, options: dict[str, Any]) -> None:
        if "::" in url and any(map(_is_ssh, url.split("::"))):
            raise UsageError("An SFTP URL cannot hold '::': its host key would go unchecked.")
        scheme = url.partition("://")[0]
        with importing(_EXTRA_BY_SCHEME.get(scheme, _FSSPEC_ALONE)):
            import fsspec
            from fsspec.core import url_to_fs

            if scheme in _EXTRA_BY_SCHEME:  # for the others, fsspec names the package itself
                fsspec.get_filesystem_class(scheme)
        self.is_s3 = _EXTRA_BY_SCHEME.get(scheme) == "s3"
        self.is_ssh = _is_ssh(url)
        if self.is_ssh:
            from headrace.connections.host_keys import with_host_key_check

            options = with_host_key_check(url, _SSH_DEFAULTS | options)
        # In an SFTP URL, fsspec would take a name's ? or # for the end of the path.
        server = "/".join(url.split("/")[:3]) if self.is_ssh else url
        self.system, path = url_to_fs(server, **options | {"skip_instance_cache": True})
        self.system.dircache.use_listings_cache = False  # as an option, it would reach paramiko
        self.path: str = (url.removeprefix(server) or path).rstrip("/")
        if self.is_ssh:
            self.system.ftp.get_channel().settimeout(options["timeout"])

    def close(self) -> None:
        if self.is_ssh:
            self.system.client.close()


def modified_seconds(details: Details) -> float:
    """Each file system has its own word for it, and its own type."""
    modified = next((details[key] for key in _TIME_KEYS if details.get(key)), 0)
    if isinstance(modified, str):
        modified = datetime.fromisoformat(modified)
    return modified.timestamp() if isinstance(modified, datetime) else modified


def _is_ssh(url: str) -> bool:
    return _EXTRA_BY_SCHEME.get(url.partition("://")[0]) == "sftp"


def options_in(secret: str | None, read_secret: Callable[[str], str]) -> dict[str, Any]:
    """The options for reaching a file system or a catalog, which a secret holds as JSON."""
    if secret is None:
        return {}
    with suppress(json.JSONDecodeError):
        if isinstance(options := json.loads(read_secret(secret)), dict):
            return options
    raise UsageError(f"The secret {secret!r} must hold a JSON object of options.")
