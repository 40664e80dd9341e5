"""Decides when a file has been unchanged for long enough. The caller does all the I/O."""

from collections.abc import Callable, Iterable, Mapping
from math import inf
from typing import NamedTuple

from msgspec import Struct

from headrace.connections.partial_files import LONG_SETTLE_SECONDS, SHORT_SETTLE_SECONDS
from headrace_events.messages.trigger_inbox import SettledFile
from headrace_model.triggers import Files

# Files copied together end a moment apart. The first waits up to this long for the others.
_GATHER_SECONDS = 0.5


class Stamp(NamedTuple):
    """What can be seen of a file without reading it."""

    size: int
    modified_ns: int
    revision: str


class Inspection(Struct):
    """What a watcher found when it checked the files that had settled."""

    complete: list[SettledFile] = []
    unfinished: list[str] = []  # with no new marker yet, or still open for writing
    newer_than_marker: list[str] = []  # some of the unfinished
    unverified: list[str] = []  # recent, and their writers cannot be detected
    changed: dict[str, Stamp | None] = {}

    def is_marked(self, path: str, written_ns: int, marked_ns: int | None) -> bool:
        """Whether its marker was written after it. If not, it is listed as unfinished."""
        if marked_ns is not None and marked_ns >= written_ns:
            return True
        self.unfinished.append(path)
        if marked_ns is not None:
            self.newer_than_marker.append(path)
        return False


def settle_seconds(source: Files) -> float:
    return SHORT_SETTLE_SECONDS if source.settle is None else source.settle.total_seconds()


def needs_to_detect_writers(source: Files) -> bool:
    """If so, a file whose writers cannot be detected waits for LONG_SETTLE_SECONDS."""
    return source.settle is None and source.marker is None


class Settling:
    def __init__(self, settle: float, was_reported: Callable[[str, Stamp], bool]) -> None:
        self.known: dict[str, Stamp] = {}
        self._settle = settle
        self._was_reported = was_reported
        self._due: dict[str, float] = {}
        self._long_wait_ends: dict[str, float] = {}
        self._unfinished: set[str] = set()
        self._newer_than_marker: set[str] = set()

    def observe(self, path: str, stamp: Stamp | None, now: float) -> None:
        """Any change restarts the wait. No stamp means that the file is gone."""
        if stamp == self.known.get(path):
            return
        self._due.pop(path, None)
        self._long_wait_ends.pop(path, None)
        self._unfinished.discard(path)
        self._newer_than_marker.discard(path)
        if stamp is None:
            del self.known[path]
            return
        self.known[path] = stamp
        if not self._was_reported(path, stamp):
            self._due[path] = now + self._settle
            self._long_wait_ends[path] = now + LONG_SETTLE_SECONDS

    def next_batch_at(self) -> float:
        first = min(self._due.values(), default=inf)
        return max((at for at in self._due.values() if at <= first + _GATHER_SECONDS), default=inf)

    def take_batch(self, now: float) -> dict[str, Stamp]:
        """The files that have settled, by path. Tell `put_back` which are not complete."""
        if now < self.next_batch_at():
            return {}
        paths = sorted(path for path, at in self._due.items() if at <= now)
        for path in paths:
            del self._due[path]
            self._unfinished.discard(path)
        return {path: self.known[path] for path in paths}

    def put_back(self, batch: Iterable[str], found: Inspection, retry_at: float) -> None:
        self._due.update(dict.fromkeys(found.unfinished, retry_at))
        self._unfinished.update(found.unfinished)
        self._due.update({path: self._long_wait_ends[path] for path in found.unverified})
        self._newer_than_marker.difference_update(batch)
        self._newer_than_marker.update(found.newer_than_marker)

    def retry_unfinished(self, now: float) -> None:
        """Their markers may have come."""
        self._due.update(dict.fromkeys(self._unfinished, now))

    def recent(self, paths: Iterable[str], now: float) -> set[str]:
        """Those that have not yet been unchanged for the long wait."""
        return {path for path in paths if now < self._long_wait_ends[path]}

    def with_old_markers(self, now: float) -> set[str]:
        """Files that are newer than their markers, and whose writers seem to have finished."""
        return self._newer_than_marker - self.recent(self._newer_than_marker, now)


class WholeFolderSettling(Settling):
    """All files go together, once none has changed for `settle`, and not before `not_before`."""

    not_before = -inf
    longest_wait = inf  # of a settled file for the others

    def next_batch_at(self) -> float:
        if not (due := self._due.values()):
            return inf
        return max(min(max(due), min(due) + self.longest_wait), self.not_before)

    def is_overwrite(self, path: str, stamp: Stamp) -> bool:
        return self.known.get(path, stamp) != stamp and path not in self._due


def differences(known: Mapping[str, Stamp], found: Mapping[str, Stamp]) -> dict[str, Stamp | None]:
    gone: dict[str, Stamp | None] = dict.fromkeys(known.keys() - found.keys())
    return gone | {path: stamp for path, stamp in found.items() if known.get(path) != stamp}
