"""What a watcher tells the core, and what the core has been told already."""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime

from headrace.sources.files.settling import Lull, Settling, Stamp, settle_seconds
from headrace_events.messages.trigger_inbox import FilesSettled, SettledFile
from headrace_model.triggers import Files, NewFiles
from headrace_trigger.core.files import ARRIVALS, ONLY_NOTED, VERSIONS
from headrace_trigger.watchers.context import Link

_MESSAGE_BYTES = 500_000  # half of what a broker takes by default
_BYTES_BESIDE_TEXT = 32  # of one file: its numbers, and the lengths of its strings
_FILES_PER_TURN = 1000
_BUSY_FOLDER_SECONDS = 60  # or one that never rests would never fire


class Reports:
    needs_first_look = False

    def __init__(self, source: Files, link: Link) -> None:
        self.settling = Settling(settle_seconds(source), self._was_reported)
        self._max_files = source.max_files
        self._link = link

    async def take_first_look(
        self, stamps: Mapping[str, Stamp | None], arrived_ns: Callable[[Stamp], int]
    ) -> None:
        """All that is there. It is wanted only while `needs_first_look`."""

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


class ReportsOfNewFiles(Reports):
    """What cannot be told from a new file fires: one that was replaced while nothing watched."""

    settling: Lull

    def __init__(self, source: NewFiles, link: Link) -> None:
        super().__init__(source, link)
        self.settling = Lull(settle_seconds(source), self._was_reported)
        if source.settle is None:  # the job asks for no wait of its own
            self.settling.longest_wait = _BUSY_FOLDER_SECONDS
        self._min_interval = source.min_interval.total_seconds()
        arrivals = link.stored(ARRIVALS, f"{link.workflow}/{link.source}")
        self.needs_first_look = arrivals is None
        if arrivals and arrivals.fired_at:
            ago = (datetime.now(UTC) - arrivals.fired_at).total_seconds()
            self.settling.not_before = time.monotonic() - ago + self._min_interval

    async def take_first_look(
        self, stamps: Mapping[str, Stamp | None], arrived_ns: Callable[[Stamp], int]
    ) -> None:
        # The deploy may be long past, if the service was down. What came since then is new.
        since_ns = self._link.since.timestamp() * 1e9
        await self._note({path: s for path, s in stamps.items() if s and arrived_ns(s) < since_ns})
        link = self._link
        await link.publish(FilesSettled(link.workflow, link.source + ONLY_NOTED, (), False))
        self.needs_first_look = False

    async def observe(self, stamps: Mapping[str, Stamp | None]) -> None:
        lull = self.settling
        await self._note(
            {path: s for path, s in stamps.items() if s and lull.is_overwrite(path, s)}
        )
        await super().observe(stamps)

    async def send(self, files: Sequence[SettledFile]) -> None:
        await super().send(files)
        if files:
            self.settling.not_before = time.monotonic() + self._min_interval

    async def _note(self, stamps: Mapping[str, Stamp]) -> None:
        self.settling.known.update(stamps)
        link, files = self._link, [SettledFile(path, *each, None) for path, each in stamps.items()]
        for start in range(0, len(files), _FILES_PER_TURN):
            for part in _parts(files[start : start + _FILES_PER_TURN]):
                noted = FilesSettled(link.workflow, link.source + ONLY_NOTED, part, False)
                await link.publish(noted)


def reports_for(source: Files, link: Link) -> Reports:
    return (
        ReportsOfNewFiles(source, link) if isinstance(source, NewFiles) else Reports(source, link)
    )


def _parts(files: Sequence[SettledFile]) -> Iterator[tuple[SettledFile, ...]]:
    start, total = 0, 0
    for index, file in enumerate(files):
        size = len(f"{file.path}{file.revision}{file.digest}".encode()) + _BYTES_BESIDE_TEXT
        if total + size > _MESSAGE_BYTES:
            yield tuple(files[start:index])
            start, total = index, 0
        total += size
    yield tuple(files[start:])
