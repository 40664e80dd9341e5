"""Which job files an error spoils, so that the jobs of the others can be used."""

import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from headrace_events.config.databricks import BUNDLE_NAMES
from headrace_model import limits

_FILE = re.compile(r"(.+?)(:\d+)?: ")
_SHARED_KEYS = re.compile(rb"""(^|[{,])["']?(bundle|targets|variables|presets)["']?\s*:""", re.M)


def affects_other_jobs(file: Path) -> bool:
    """Whether it holds more of its bundle than resources. By its text, as it may not parse."""
    with suppress(OSError), file.open("rb") as opened:
        text = opened.read(limits.MIB).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")
        if file.suffix.lower() == ".json":
            text = b"".join(text.split())
        return file.name in BUNDLE_NAMES or bool(_SHARED_KEYS.search(text))
    return True


def spoiled_by(error: str, root: Path, files: Collection[Path]) -> set[str]:
    """The file that it names, with the rest of its bundle if they depend on that file."""
    named = _FILE.match(error)
    if not named or (file := Path(named[1])) not in files:
        return set()
    if not affects_other_jobs(root / file):
        return {str(file)}
    # It may be included by any bundle that is not wholly elsewhere.
    folders = {each.parent for each in files if each.name in BUNDLE_NAMES}
    if not (own := folders.intersection(file.parents) or folders):
        return {str(file)}
    return {
        str(each)
        for each in files
        if not own.isdisjoint(each.parents) or folders.isdisjoint(each.parents)
    }
