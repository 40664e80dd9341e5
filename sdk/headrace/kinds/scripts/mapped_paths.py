"""The `[databricks.paths]` setting: the local folder or URL that stands for a workspace's path."""

import re
from collections.abc import Mapping

_PREFIX = re.compile(r"^(file:|dbfs:|/dbfs(?=/|$))?(/Workspace(?=/.))?")


class MappedPaths:
    def __init__(self, setting: Mapping[str, str]) -> None:
        self.by_spelling = {
            spelling: place.rstrip("/")
            for path, place in setting.items()
            for spelling in _spellings(_tidied(path))
        }

    def place_of(self, path: str) -> str | None:
        """The longest match wins."""
        path = _tidied(path)
        for start in sorted(self.by_spelling, key=len, reverse=True):
            if f"{path}/".startswith(f"{start}/"):
                return self.by_spelling[start] + path.removeprefix(start)
        return None


def _tidied(path: str) -> str:
    return re.sub(r"^dbfs:/+", "dbfs:/", re.sub(r"^file:/+", "/", path)).rstrip("/")


def _spellings(path: str) -> list[str]:
    """Databricks takes these for the same place. A mapping of all DBFS leaves `/` alone."""
    if "://" in path:
        return [path]
    bare = _PREFIX.sub("", path)
    return [f"dbfs:{bare}", f"/dbfs{bare}", *((bare, f"/Workspace{bare}") if bare else (path,))]


def how_to_map(path: str, to_what: str) -> str:
    start = "/".join(path.rstrip("/").split("/")[:-1]) or ("dbfs:/" if path == "/" else path)
    return (
        f"{path!r} is in a workspace. Map it, or a folder above it, to {to_what} in "
        f'headrace.toml: [databricks.paths] "{start}" = "..."'
    )
