"""The FileArrival trigger."""

import os
from contextlib import suppress
from datetime import timedelta
from pathlib import PurePosixPath

from headrace.authoring.triggers import Topic, Trigger, locate
from headrace.extending import checks, without_none
from headrace_model import triggers
from headrace_model.durations import Duration, parse_duration
from headrace_model.errors import BadValue, DefinitionError
from headrace_model.formula import only

_OPTIONS: checks.Checks = {
    "max_files": checks.integer(1, 100_000),
    "poll": checks.optional(checks.positive_duration),
    "secret": checks.optional(checks.secret_name),
    "notifications": checks.optional(lambda value: _topic(value)),
}
_POLL_WITH_NOTIFICATIONS = timedelta(minutes=1)


class FileArrival(Trigger):
    """Fires once for each version of a complete file, those already there included.

    `path` is a folder, or a URL such as `s3://bucket/inbox` or `sftp://user@host/inbox`. A URL
    is listed every `poll`, and `secret` names a JSON object of options for its file system.
    On S3, `notifications` names a topic of the bucket's events, which have it listed at once.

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
        notifications: Topic | str | None = None,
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
        given = {"max_files": max_files, "poll": poll, "secret": secret}
        options = checks.checked(given | {"notifications": notifications}, _OPTIONS)
        location = locate(folder)
        if "://" not in location and (poll, secret) != (None, None):
            raise DefinitionError(f"poll and secret are for URLs, and {folder!r} is a folder.")
        if notifications is not None:
            if not location.startswith(("s3://", "s3a://")):
                raise DefinitionError(f"notifications are for s3:// URLs, and {folder!r} is none.")
            options["poll"] = options["poll"] or _POLL_WITH_NOTIFICATIONS
        wait = None if settle is None else parse_duration(settle)
        source = triggers.Files(location, pattern, wait, _marker(marker), **without_none(**options))
        super().__init__(only(source))


def _topic(given: object) -> triggers.Topic:
    topic = Topic(given) if isinstance(given, str) else given
    leaf = topic.formula.leaf if isinstance(topic, Trigger) else None
    if not isinstance(leaf, triggers.Topic) or leaf.rules or leaf.start != "latest":
        raise BadValue(
            "It must be a topic's name, or Topic(name, servers=..., secret=...) with no `start` "
            "and no rules such as `.where`."
        )
    return leaf


def _marker(marker: str | None) -> str | None:
    # With no text of its own, a marker could not be told from the data.
    with suppress(AttributeError, LookupError, ValueError):
        if marker is None or (marker.format(name="", stem="") and "/" not in marker):
            return marker
    raise DefinitionError(
        f"The marker {marker!r} must be the name of a file beside the data, "
        "such as '{name}.done', '{stem}.ok' or '_SUCCESS'."
    )
