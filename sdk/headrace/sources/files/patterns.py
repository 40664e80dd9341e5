"""Which names in a watched folder count."""

import posixpath
import re
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from headrace.connections.partial_files import is_temporary
from headrace_model.triggers import Files

Names = tuple[str, ...]  # a path below the watched folder


class Pattern:
    def __init__(self, source: Files) -> None:
        self._parts = PurePosixPath(source.pattern).parts
        self._marker = source.marker
        self._any_marker = _any_marker(source.marker) if source.marker else None
        self.has_any_depth = "**" in self._parts
        self.descends = self.has_any_depth or len(self._parts) > 1

    def matches(self, names: Names) -> bool:
        if any(map(self._is_temporary, names)) or not _match(self._parts, names):
            return False
        return not self.is_marker(names[-1])

    def is_marker(self, name: str) -> bool:
        return bool(self._any_marker and self._any_marker.fullmatch(name))

    def may_hold_matches(self, names: Names) -> bool:
        """Whether a sub-folder is worth looking into."""
        if any(map(self._is_temporary, names)):
            return False
        for name, part in zip(names, self._parts, strict=False):
            if part == "**":
                return True
            if not fnmatchcase(name, part):
                return False
        return len(names) < len(self._parts)

    def marker_of(self, path: str) -> str | None:
        """The path of the file that must exist before this one is complete."""
        if not self._marker:
            return None
        folder, _, name = path.rpartition("/")
        return f"{folder}/{self._marker.format(name=name, stem=posixpath.splitext(name)[0])}"

    def describe_old_marker(self, path: str) -> str:
        return (
            f"{path} is newer than its marker {self.marker_of(path)}, so it may not be whole. "
            "Write the marker again, after the file, and it will fire."
        )

    def _is_temporary(self, name: str) -> bool:
        return is_temporary(name, self._parts)


def is_utf8(path: str) -> bool:
    try:
        path.encode()
    except UnicodeEncodeError:
        return False
    return True


def describe_bad_name(path: str) -> str:
    shown = path.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return f"The name {shown} is not valid UTF-8. Rename it, and it will fire."


def _any_marker(marker: str) -> re.Pattern[str]:
    fixed_texts = marker.format(name="/", stem="/").split("/")  # no name holds a slash
    return re.compile(".+".join(map(re.escape, fixed_texts)), re.DOTALL)


def _match(parts: Names, names: Names) -> bool:
    if not parts or not names:
        return not parts and not names
    if parts[0] == "**":
        rest = parts[1:] or ("*",)
        return any(_match(rest, names[skip:]) for skip in range(len(names)))
    return fnmatchcase(names[0], parts[0]) and _match(parts[1:], names[1:])
