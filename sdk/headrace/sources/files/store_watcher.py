"""Watches a folder at a URL for complete files, by listing it again and again."""

import asyncio
import json
import time
from contextlib import suppress
from typing import Any

from headrace.connections.file_systems import options_in
from headrace.connections.partial_files import shows_only_whole_files
from headrace.sources.files.host import Host
from headrace.sources.files.patterns import Pattern
from headrace.sources.files.settling import Inspection, differences, needs_to_detect_writers
from headrace.sources.files.store import Listing, Store
from headrace_events.config.masking import Masker
from headrace_events.messages.trigger_inbox import SettledFile
from headrace_events.system.threads import start_thread
from headrace_model.errors import HeadraceError
from headrace_model.triggers import Files

_SHORTEST_PAUSE_SECONDS = 0.25  # or a file that keeps changing would have us list without end
_NOTIFIED_PAUSE_SECONDS = 1  # notifications that come within it share one listing


class StoreWatcher:
    def __init__(self, source: Files, host: Host) -> None:
        self._source = source
        self._poll = source.poll.total_seconds()
        self._pattern = Pattern(source)
        self._host = host
        self._settling = host.settling
        shows_parts = not shows_only_whole_files(source.folder)
        self._waits_long = shows_parts and needs_to_detect_writers(source)
        self._store: Store | None = None

    async def run(self) -> None:
        try:
            while True:
                began = time.monotonic()
                seconds = await self._check()
                await self._wait(seconds, max(_NOTIFIED_PAUSE_SECONDS, time.monotonic() - began))
        finally:
            self._disconnect()

    async def _wait(self, seconds: float, at_least: float) -> None:
        """A notification ends it early, but a large folder is listed at most half of the time."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await asyncio.sleep(at_least)
                await self._host.notified.wait()

    async def _check(self) -> float:
        """List the folder once, and return the seconds to wait before the next time."""
        began = time.monotonic()  # a listing shows a file unchanged only up to its start
        if self._host.notified.is_set():
            self._host.notified.clear()  # before the listing, which may miss what comes during it
            self._settling.retry_unfinished(began)
        listing = await self._host.call(self._list)
        if isinstance(listing, str):
            await self._host.report_problems([listing])
            return self._poll
        await self._host.observe(differences(self._settling.known, listing.matches))
        await self._host.send(self._take_complete(listing, began))
        stuck = self._settling.with_old_markers(began)
        problems = [*listing.problems, *map(self._pattern.describe_old_marker, stuck)]
        await self._host.report_problems(problems)
        if not listing.problems:
            await self._host.note_listing(listing.matches, listing.others)
        now = time.monotonic()
        return min(self._poll, max(self._settling.next_batch_at() - now, _SHORTEST_PAUSE_SECONDS))

    def _take_complete(self, listing: Listing, listed_at: float) -> list[SettledFile]:
        settled = self._settling.take_batch(listed_at)
        recent = self._settling.recent(settled, listed_at) if self._waits_long else set()
        found = Inspection(unverified=list(recent))
        for url, stamp in settled.items():
            marker = self._pattern.marker_of(url)
            marked_ns = listing.others[marker].modified_ns if marker in listing.others else None
            if url in recent or (marker and not found.is_marked(url, stamp.modified_ns, marked_ns)):
                continue
            found.complete.append(SettledFile(url, *stamp, digest=stamp.revision or None))
        self._settling.put_back(settled, found, time.monotonic() + self._poll)
        return found.complete

    def _list(self) -> Listing | str:
        """The listing, or why there is none. Each library raises errors of its own."""
        if store := self._store:
            with suppress(Exception):  # an idle connection is dropped, or a secret is rotated
                return store.read()
            self._disconnect()
        options: dict[str, Any] = {}
        try:
            options = options_in(self._source.secret, self._host.secrets.get)
            self._store = store = Store(self._source.folder, options, self._pattern)
            return store.read()
        except HeadraceError as error:
            return str(error)
        except Exception as error:
            self._disconnect()
            reason = Masker([json.dumps(options)]).mask(f"{type(error).__name__}: {error}")
            return f"Cannot list {self._source.folder}. {reason}"

    def _disconnect(self) -> None:
        store, self._store = self._store, None
        if store:
            start_thread(store.close)
