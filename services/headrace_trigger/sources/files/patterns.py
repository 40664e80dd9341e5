"""Which names in a watched folder count."""

import re
from fnmatch import fnmatchcase, translate
from pathlib import PurePosixPath

from headrace_model.triggers import Files

_TEMPORARY = re.compile(
    "|".join(map(translate, (".*", "*.part", "*.filepart", "*.tmp", "*.crdownload", "~$*"))),
    re.IGNORECASE,
)


class Pattern:
    """Works on paths relative to the folder, as tuples of names."""

    def __init__(self, source: Files) -> None:
        self._parts = PurePosixPath(source.pattern).parts
        self._marker = source.marker
        self.descends = len(self._parts) > 1 or "**" in self._parts

    def matches(self, names: tuple[str, ...]) -> bool:
        is_marker = self._marker and fnmatchcase(names[-1], self._marker.format(name="*", stem="*"))
        if is_marker or any(map(_TEMPORARY.match, names)):
            return False
        return _match(self._parts, names)

    def may_hold_matches(self, names: tuple[str, ...]) -> bool:
        """Whether a sub-folder is worth looking into."""
        if not self.descends or _TEMPORARY.match(names[-1]):
            return False
        return "**" in self._parts or len(names) < len(self._parts)

    def marker_for(self, name: str) -> str | None:
        return self._marker and self._marker.format(name=name, stem=PurePosixPath(name).stem)


def _match(parts: tuple[str, ...], names: tuple[str, ...]) -> bool:
    if not parts or not names:
        return not parts and not names
    if parts[0] == "**":
        rest = parts[1:] or ("*",)
        return any(_match(rest, names[skip:]) for skip in range(len(names)))
    return fnmatchcase(names[0], parts[0]) and _match(parts[1:], names[1:])
