"""Watches a folder for complete files. Notifications are fast, and rescans catch what they miss.

Both only name paths that may have changed (hints). One loop then reads those paths and decides,
so a slow rescan neither delays a new file nor overwrites what was learnt since it began.
"""

import asyncio
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from math import inf
from typing import NamedTuple

from headrace.sources.files.folder import Folder
from headrace.sources.files.host import Host
from headrace.sources.files.notifications import FOLDERS, TREES, Listener
from headrace.sources.files.patterns import Pattern
from headrace.sources.files.settling import needs_to_detect_writers
from headrace_events.system.aio import run_together
from headrace_model.triggers import Files


class Interval(NamedTuple):
    """How often to repeat some work: less often as it grows, to keep to a share of the time."""

    shortest_pause: float
    share: float
    longest_pause: float = inf

    def pause_after(self, seconds: float) -> float:
        return min(max(self.shortest_pause, seconds / self.share), self.longest_pause)


RESCANS_BESIDE_NOTIFICATIONS = Interval(5, 0.005)
_RESCANS_ALONE = Interval(1, 0.05)
_RECHECKS = Interval(0.25, 0.02, 30)
_IDENTITY_SECONDS = 2
_MISSING_SECONDS = 0.25
_LONGEST_REST_SECONDS = 2
_FLOOD = 1000  # with this many hints at once, the kernel's queue may have overflowed unannounced


class FolderWatcher:
    def __init__(self, source: Files, host: Host) -> None:
        self._pattern = Pattern(source)
        self._folder = Folder(source.folder, self._pattern)
        self._host = host
        self._settling = host.settling
        self._may_wait_long = needs_to_detect_writers(source)
        self._rescans = _RESCANS_ALONE
        self._hints: set[str] = set()
        self._has_hints = asyncio.Event()
        self._needs_rescan = asyncio.Event()
        self._may_be_replaced = asyncio.Event()

    async def run(self) -> None:
        if self._host.needs_baseline:
            scan = await self._host.call(self._folder.scan, {})
            await self._host.observe(await self._host.call(self._folder.stamps, scan.changed))
        await run_together(self._keep_listening(), self._keep_rescanning(), self._keep_reporting())

    async def _keep_listening(self) -> None:
        while True:
            await self._listen_until_replaced()
            self._rescans = _RESCANS_ALONE
            self._needs_rescan.set()

    async def _listen_until_replaced(self) -> None:
        self._may_be_replaced.clear()
        identity = await self._host.call(self._folder.identity)
        with ExitStack() as stack:
            if identity is not None and await self._host.call(self._folder.is_local):
                listener = Listener(identity.real_path, self._on_changes, self._on_started)
                watch = TREES if self._pattern.descends else FOLDERS
                stack.enter_context(watch.listening(listener))
            pause = _IDENTITY_SECONDS if identity else _MISSING_SECONDS
            while not await _is_set_within(self._may_be_replaced, pause):
                if await self._host.call(self._folder.identity) != identity:
                    return

    def _on_started(self) -> None:
        self._rescans = RESCANS_BESIDE_NOTIFICATIONS
        self._needs_rescan.set()

    def _on_changes(self, relative_paths: list[str]) -> None:
        if "" in relative_paths:  # a recreated folder may keep its inode, but loses its watch
            self._may_be_replaced.set()
        if len(relative_paths) >= _FLOOD:
            self._needs_rescan.set()
        self._hint(self._folder.prefix + path for path in relative_paths if path)

    def _hint(self, paths: Iterable[str]) -> None:
        self._hints.update(paths)
        if self._hints:
            self._has_hints.set()

    async def _keep_rescanning(self) -> None:
        while True:
            self._needs_rescan.clear()
            began = time.monotonic()
            known = self._settling.known.copy()
            scan = await self._host.call(self._folder.scan, known)
            rest = min(time.monotonic() - began, _LONGEST_REST_SECONDS)
            self._hint(scan.changed)
            stuck = self._settling.with_old_markers(time.monotonic())
            problems = [*scan.problems, *map(self._pattern.describe_old_marker, stuck)]
            await self._host.report_problems(problems)
            if not scan.problems:
                await self._host.note_listing(known, scan.changed)
            await asyncio.sleep(rest)  # so that a flood of requests cannot keep it scanning
            await _is_set_within(self._needs_rescan, self._rescans.pause_after(scan.cpu_seconds))

    async def _keep_reporting(self) -> None:
        while True:
            pause = self._settling.next_batch_at() - time.monotonic()
            if await _is_set_within(self._has_hints, pause):
                self._has_hints.clear()
                hints, self._hints = self._hints, set()
                await self._host.observe(await self._host.call(self._folder.stamps, hints))
            await self._report_complete()

    async def _report_complete(self) -> None:
        began = time.monotonic()
        if settled := self._settling.take_batch(began):
            recent = self._settling.recent(settled, began) if self._may_wait_long else set()
            found = await self._host.call(self._folder.inspect, settled, recent)
            now = time.monotonic()
            cost = (now - began) * len(found.unfinished) / len(settled)
            self._settling.put_back(settled, found, now + _RECHECKS.pause_after(cost))
            await self._host.observe(found.changed)
            await self._host.send(found.complete)


async def _is_set_within(event: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(None if seconds == inf else seconds):
            await event.wait()
    return event.is_set()
