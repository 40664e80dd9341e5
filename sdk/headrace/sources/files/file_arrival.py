"""The FileArrival trigger."""

import os
from contextlib import suppress
from pathlib import PurePosixPath

from headrace.authoring.triggers import Trigger, locate
from headrace.extending import checks, without_none
from headrace_model import triggers
from headrace_model.durations import Duration, parse_duration
from headrace_model.errors import DefinitionError
from headrace_model.formula import only

_OPTIONS: checks.Checks = {
    "max_files": checks.integer(1, 100_000),
    "poll": checks.optional(checks.positive_duration),
    "secret": checks.optional(checks.secret_name),
}


class FileArrival(Trigger):
    """Fires once for each version of a complete file, those already there included.

    `path` is a folder, or a URL such as `s3://bucket/inbox` or `sftp://user@host/inbox`. A URL
    is listed every `poll`, and `secret` names a JSON object of options for its file system.

    A file must stay unchanged for `settle`. By default that is 2 seconds, or a minute where
    nothing else shows that its writer has finished.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        pattern: str = "*",
        settle: Duration | None = None,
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
        options = checks.checked({"max_files": max_files, "poll": poll, "secret": secret}, _OPTIONS)
        location = locate(folder)
        if "://" not in location and (poll, secret) != (None, None):
            raise DefinitionError(f"poll and secret are for URLs, and {folder!r} is a folder.")
        wait = None if settle is None else parse_duration(settle)
        source = triggers.Files(location, pattern, wait, _marker(marker), **without_none(**options))
        super().__init__(only(source))


def _marker(marker: str | None) -> str | None:
    # With no text of its own, a marker could not be told from the data.
    with suppress(AttributeError, LookupError, ValueError):
        if marker is None or (marker.format(name="", stem="") and "/" not in marker):
            return marker
    raise DefinitionError(
        f"The marker {marker!r} must be the name of a file beside the data, "
        "such as '{name}.done', '{stem}.ok' or '_SUCCESS'."
    )
