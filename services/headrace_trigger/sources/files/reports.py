"""What a watcher tells the core, and what the core has been told already."""

import asyncio
import time
from collections.abc import Iterator, Mapping, Sequence

from headrace_events.messages.routing import FilesSettled, SettledFile
from headrace_model.triggers import Files
from headrace_trigger.core.files import VERSIONS
from headrace_trigger.sources.files.settling import Settling, Stamp
from headrace_trigger.sources.link import Link

_MESSAGE_BYTES = 500_000  # half of what a broker takes by default
_BYTES_BESIDE_TEXT = 32  # of one file: its numbers, and the lengths of its strings
_FILES_PER_TURN = 1000


class Reports:
    def __init__(self, source: Files, link: Link) -> None:
        self.settling = Settling(source.settle.total_seconds(), self._was_reported)
        self._max_files = source.max_files
        self._link = link

    async def observe(self, stamps: Mapping[str, Stamp | None]) -> None:
        now = time.monotonic()  # one moment for all, so that they settle together
        for count, (path, stamp) in enumerate(stamps.items(), 1):
            self.settling.observe(path, stamp, now)
            if count % _FILES_PER_TURN == 0:
                await asyncio.sleep(0)  # each reads the core's state, on the event loop

    async def send(self, files: Sequence[SettledFile]) -> None:
        link = self._link
        for start in range(0, len(files), self._max_files):
            parts = list(_parts(files[start : start + self._max_files]))
            for number, part in enumerate(parts, 1):
                continues = number < len(parts)
                await link.publish(FilesSettled(link.workflow, link.source, part, continues))

    def _was_reported(self, path: str, stamp: Stamp) -> bool:
        stored = self._link.stored(VERSIONS, f"{self._link.workflow}/{path}")
        if stored is None or self._link.source in stored.owed_to:
            return False
        return stamp == (stored.size, stored.modified_ns, stored.revision)


def _parts(files: Sequence[SettledFile]) -> Iterator[tuple[SettledFile, ...]]:
    start, total = 0, 0
    for index, file in enumerate(files):
        size = len(f"{file.path}{file.revision}{file.digest}".encode()) + _BYTES_BESIDE_TEXT
        if total + size > _MESSAGE_BYTES:
            yield tuple(files[start:index])
            start, total = index, 0
        total += size
    yield tuple(files[start:])
