"""The FileArrival trigger."""

import os
import re
from contextlib import suppress
from pathlib import PurePosixPath

from msgspec.structs import replace

from headrace.authoring.triggers import Trigger, locate
from headrace_model import triggers
from headrace_model.durations import Duration, parse_duration
from headrace_model.errors import DefinitionError
from headrace_model.formula import only

_NAME = re.compile(r"[\w.-]+")


class FileArrival(Trigger):
    """Fires once for each version of a complete file, those already there included.

    `path` is a folder, or a URL such as `s3://bucket/inbox` or `sftp://user@host/inbox`. A URL
    is listed every `poll`, and `secret` names a JSON object of options for its file system.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        pattern: str = "*",
        settle: Duration = "2s",
        marker: str | None = None,
        max_files: int = 1000,
        *,
        poll: Duration | None = None,
        secret: str | None = None,
    ) -> None:
        folder = os.fspath(path)
        if not folder:
            raise DefinitionError("FileArrival needs a folder or a URL. Write '.' for this folder.")
        if "*" in folder:
            raise DefinitionError(
                f"{folder!r} must be a folder. Give the names apart: "
                "FileArrival('inbox', pattern='*.csv')."
            )
        parts = PurePosixPath(pattern).parts if isinstance(pattern, str) else ()
        if not parts or parts[0] == "/" or ".." in parts:
            raise DefinitionError(f"The pattern {pattern!r} must be relative, such as '*.csv'.")
        if type(max_files) is not int or not 1 <= max_files <= 100_000:
            raise DefinitionError(f"max_files must be from 1 to 100,000, not {max_files!r}.")
        source = triggers.Files(
            locate(folder), pattern, parse_duration(settle), _marker(marker), max_files
        )
        if "://" not in source.folder and (poll, secret) != (None, None):
            raise DefinitionError(f"poll and secret are for URLs, and {folder!r} is a folder.")
        if secret is not None and not (isinstance(secret, str) and _NAME.fullmatch(secret)):
            raise DefinitionError("secret must be the name of a secret, and not its value.")
        interval = source.poll if poll is None else parse_duration(poll)
        if not interval:
            raise DefinitionError("poll must be longer than zero, such as '5s'.")
        super().__init__(only(replace(source, poll=interval, secret=secret)))


def _marker(marker: str | None) -> str | None:
    # With no text of its own, a marker could not be told from the data.
    with suppress(AttributeError, LookupError, ValueError):
        if marker is None or (marker.format(name="", stem="") and "/" not in marker):
            return marker
    raise DefinitionError(
        f"The marker {marker!r} must be the name of a file beside the data, "
        "such as '{name}.done', '{stem}.ok' or '_SUCCESS'."
    )
