"""The FileArrival trigger."""

import os
from pathlib import PurePosixPath

from headrace.authoring.triggers import Trigger, locate
from headrace_model import triggers
from headrace_model.durations import Duration, parse_duration
from headrace_model.errors import DefinitionError
from headrace_model.formula import only


class FileArrival(Trigger):
    """Fires once for each version of a complete file, those already there included."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        pattern: str = "*",
        settle: Duration = "2s",
        marker: str | None = None,
        max_files: int = 1000,
    ) -> None:
        folder = os.fspath(path)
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
        super().__init__(only(source))


def _marker(marker: str | None) -> str | None:
    try:
        if marker is None or (marker.format(name="n", stem="s") and "/" not in marker):
            return marker
    except (AttributeError, LookupError, ValueError):
        pass
    raise DefinitionError(
        f"The marker {marker!r} must be the name of a file beside the data, "
        "such as '{name}.done', '{stem}.ok' or '_SUCCESS'."
    )
