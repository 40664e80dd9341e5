"""Watches a folder for complete files. Notifications give speed, and rescans give the truth."""

import asyncio
import os
import stat
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import watchfiles

from headrace_events.messages.routing import SettledFile
from headrace_events.tasks import run_together
from headrace_model.triggers import Files
from headrace_trigger.sources.files.patterns import Pattern
from headrace_trigger.sources.files.writers import is_being_written

Version = tuple[int, int]

_RESCAN_SECONDS = 2
_RESCAN_SHARE_OF_A_CORE = 0.005
_RECHECK_SECONDS = 0.25
# Files copied together end a moment apart. The first waits this long for the others.
_GATHER_SECONDS = 0.25


class FolderWatcher:
    def __init__(self, source: Files, report: Callable[[Sequence[SettledFile]], Awaitable[None]]):
        self._folder = source.folder
        self._settle = source.settle.total_seconds()
        self._pattern = Pattern(source)
        self._report = report
        self._known: dict[str, Version] = {}
        self._due: dict[str, float] = {}
        self._changed = asyncio.Event()

    async def run(self) -> None:
        await run_together(self._listen(), self._rescan_for_ever(), self._report_for_ever())

    async def _listen(self) -> None:
        while True:
            with suppress(OSError):
                async for changes in watchfiles.awatch(
                    self._folder, watch_filter=None, recursive=self._pattern.descends, step=10
                ):
                    for _, path in changes:
                        if self._pattern.matches(Path(os.path.relpath(path, self._folder)).parts):
                            self._note(path, _version(path))
            await asyncio.sleep(_RESCAN_SECONDS)

    async def _rescan_for_ever(self) -> None:
        while True:
            began = time.monotonic()
            found = await asyncio.to_thread(lambda: dict(self._scan(self._folder, ())))
            for path in self._known.keys() | found.keys():
                if found.get(path) != self._known.get(path):
                    self._note(path, _version(path))
            cost = time.monotonic() - began
            await asyncio.sleep(max(_RESCAN_SECONDS, cost / _RESCAN_SHARE_OF_A_CORE))

    def _scan(self, folder: str, names: tuple[str, ...]) -> Iterator[tuple[str, Version | None]]:
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                relative = (*names, entry.name)
                if entry.is_dir(follow_symlinks=False):
                    if self._pattern.may_hold_matches(relative):
                        yield from self._scan(entry.path, relative)
                elif self._pattern.matches(relative):
                    yield entry.path, _version(entry.path)

    def _note(self, path: str, version: Version | None) -> None:
        if version is None:
            self._known.pop(path, None)
            self._due.pop(path, None)
        elif version != self._known.get(path):
            self._known[path] = version
            self._due[path] = time.monotonic() + self._settle
            self._changed.set()

    async def _report_for_ever(self) -> None:
        while True:
            self._changed.clear()
            if not self._due:
                await self._changed.wait()
            first = min(self._due.values(), default=0)
            await asyncio.sleep(first - time.monotonic() + min(_GATHER_SECONDS, self._settle))
            now = time.monotonic()
            due = sorted(path for path, at in self._due.items() if at <= now)
            if complete := [path for path in due if self._is_complete(path)]:
                await self._report([SettledFile(path, *self._known[path]) for path in complete])

    def _is_complete(self, path: str) -> bool:
        if (version := _version(path)) != self._known[path]:
            self._note(path, version)
            return False
        folder, name = os.path.split(path)
        marker = self._pattern.marker_for(name)
        if (marker and not os.path.exists(os.path.join(folder, marker))) or is_being_written(path):
            self._due[path] = time.monotonic() + _RECHECK_SECONDS
            return False
        del self._due[path]
        return True


def _version(path: str) -> Version | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return (status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None
