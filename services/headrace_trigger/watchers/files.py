"""Hosts a file watcher: it sends reports to the core, and knows what the core has stored."""

import asyncio
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime

from headrace.sources.files.folder_watcher import FolderWatcher
from headrace.sources.files.patterns import Pattern
from headrace.sources.files.settling import Settling, Stamp, WholeFolderSettling, settle_seconds
from headrace.sources.files.store_watcher import StoreWatcher
from headrace_events.messages.trigger_inbox import FilesSettled, SettledFile
from headrace_events.system.aio import paced, run_together
from headrace_model.triggers import Files, NewFiles
from headrace_trigger.core.files import (
    ARRIVALS,
    HORIZON,
    LAST_ARRIVALS,
    REMEMBER_ONLY,
    VERSIONS,
    FilesListed,
    is_forgettable,
)
from headrace_trigger.watchers.blocking_calls import BlockingCalls
from headrace_trigger.watchers.bucket_notifications import NotificationReader
from headrace_trigger.watchers.context import WatchContext

_MESSAGE_BYTES = 500_000  # half of what a broker takes by default
_BYTES_BESIDE_TEXT = 32  # of one file: its numbers, and the lengths of its strings
_FILES_AT_ONCE = 1000
_BUSY_FOLDER_SECONDS = 60  # or a folder that is never quiet would never fire


async def watch_files(source: Files, context: WatchContext) -> None:
    watcher = StoreWatcher if "://" in source.folder else FolderWatcher
    host = (
        NewFilesHost(source, context) if isinstance(source, NewFiles) else FileHost(source, context)
    )
    work = [watcher(source, host).run()]
    if topic := source.notifications:
        report = host.report_lasting_problem
        work.append(NotificationReader(source, topic, context, host.notified, report).run())
    await run_together(*work)


class FileHost(BlockingCalls):
    needs_baseline = False

    def __init__(self, source: Files, context: WatchContext) -> None:
        place = source.folder if "://" in source.folder else f"The folder {source.folder}"
        super().__init__(context, f"{place} does not answer.")
        self.secrets = context.secrets
        self.notified = asyncio.Event()
        self.settling = Settling(settle_seconds(source), self._was_reported)
        self._max_files = source.max_files
        self._source = source
        self._horizon: datetime | None = None  # as of the last search for missing files

    async def observe(self, stamps: Mapping[str, Stamp | None]) -> None:
        now = time.monotonic()  # one moment for all, so that they settle together
        for count, (path, stamp) in enumerate(stamps.items(), 1):
            self.settling.observe(path, stamp, now)
            if count % _FILES_AT_ONCE == 0:
                await asyncio.sleep(0)  # each reads the core's state, on the event loop

    async def send(self, files: Sequence[SettledFile]) -> None:
        for start in range(0, len(files), self._max_files):
            parts = list(_parts(files[start : start + self._max_files]))
            for number, part in enumerate(parts, 1):
                await self._publish(part, continues=number < len(parts))

    async def note_listing(self, *present: Iterable[str]) -> None:
        """Each time that `retention` has pruned, the core is told which files are missing."""
        context = self._context
        if (horizon := context.stored(HORIZON, "")) == self._horizon:
            return
        self._horizon, listed = horizon, set[str]().union(*present)
        arrival = context.stored(LAST_ARRIVALS, f"{context.workflow}/{context.source}")
        folder, pattern = self._source.folder.removesuffix("/") + "/", Pattern(self._source)
        news: dict[str, bool] = {}
        async for name, version in paced(context.scan(VERSIONS, f"{context.workflow}/{folder}")):
            is_present = folder + name in listed
            has_changed = is_present == bool(version.missing_since)
            is_news = has_changed or is_forgettable(version, horizon, arrival)
            # The listing says nothing of a file that only another pattern matches.
            if is_news and pattern.matches(tuple(name.split("/"))):
                news[folder + name] = is_present
            if len(news) == _FILES_AT_ONCE:
                await context.hand_over(FilesListed(context.workflow, context.source, news))
                news = {}
        if news:
            await context.hand_over(FilesListed(context.workflow, context.source, news))

    async def _publish(
        self, files: tuple[SettledFile, ...], suffix: str = "", *, continues: bool = False
    ) -> None:
        source = self._context.source + suffix
        await self._context.publish(FilesSettled(self._context.workflow, source, files, continues))

    def _was_reported(self, path: str, stamp: Stamp) -> bool:
        stored = self._context.stored(VERSIONS, f"{self._context.workflow}/{path}")
        if stored is None or self._context.source in stored.owed_to:
            return False
        return stamp == (stored.size, stored.modified_ns, stored.revision)


class NewFilesHost(FileHost):
    """Only new names fire. A file that was replaced while nothing watched counts as new."""

    settling: WholeFolderSettling

    def __init__(self, source: NewFiles, context: WatchContext) -> None:
        super().__init__(source, context)
        self.settling = WholeFolderSettling(settle_seconds(source), self._was_reported)
        if source.settle is None:  # the job asks for no wait of its own
            self.settling.longest_wait = _BUSY_FOLDER_SECONDS
        self._min_interval = source.min_interval.total_seconds()
        arrivals = context.stored(ARRIVALS, f"{context.workflow}/{context.source}")
        self.needs_baseline = arrivals is None
        if arrivals and arrivals.fired_at:
            ago = (datetime.now(UTC) - arrivals.fired_at).total_seconds()
            self.settling.not_before = time.monotonic() - ago + self._min_interval

    async def observe(self, stamps: Mapping[str, Stamp | None]) -> None:
        present = {path: stamp for path, stamp in stamps.items() if stamp}
        if self.needs_baseline:
            # The deploy may be long past, if the service was down. What came since then is new.
            since = self._context.since.timestamp() * 1e9
            await self._remember({p: s for p, s in present.items() if _arrived_ns(p, s) < since})
            await self._publish((), REMEMBER_ONLY)
            self.needs_baseline = False
        await self._remember({p: s for p, s in present.items() if self.settling.is_overwrite(p, s)})
        await super().observe(stamps)

    async def send(self, files: Sequence[SettledFile]) -> None:
        await super().send(files)
        if files:
            self.settling.not_before = time.monotonic() + self._min_interval

    async def _remember(self, stamps: Mapping[str, Stamp]) -> None:
        self.settling.known.update(stamps)
        files = [SettledFile(path, *each, None) for path, each in stamps.items()]
        for start in range(0, len(files), _FILES_AT_ONCE):
            for part in _parts(files[start : start + _FILES_AT_ONCE]):
                await self._publish(part, REMEMBER_ONLY)


def _arrived_ns(path: str, stamp: Stamp) -> int:
    """On disk, `mv` and `cp -p` keep a file's time of modification, but not its ctime."""
    return stamp.modified_ns if "://" in path else max(stamp.modified_ns, int(stamp.revision))


def _parts(files: Sequence[SettledFile]) -> Iterator[tuple[SettledFile, ...]]:
    start, total = 0, 0
    for index, file in enumerate(files):
        size = len(f"{file.path}{file.revision}{file.digest}".encode()) + _BYTES_BESIDE_TEXT
        if total + size > _MESSAGE_BYTES:
            yield tuple(files[start:index])
            start, total = index, 0
        total += size
    yield tuple(files[start:])
