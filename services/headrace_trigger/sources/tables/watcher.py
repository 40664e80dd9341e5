"""Polls one table and reports how it moves on.

The core's cursor is the only memory that counts. A report names the position that it starts
from and is dropped if the cursor is elsewhere, so any report can safely be made twice.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import TypeVar

import msgspec

from headrace_events.messages.routing import TableAdvanced
from headrace_events.threads import in_own_thread, start_thread
from headrace_model.durations import describe_duration
from headrace_model.errors import HeadraceError
from headrace_model.triggers import Table
from headrace_trigger.core.tables import CURSORS, Cursor
from headrace_trigger.sources.link import Link
from headrace_trigger.sources.tables.marks import Reader
from headrace_trigger.sources.tables.progress import Progress, Report
from headrace_trigger.sources.tables.readers import open_reader

Answer = TypeVar("Answer")

SLOW_LOOK = timedelta(seconds=30)  # shows as the trigger's error, while the look goes on
HUNG_LOOK = timedelta(minutes=10)  # is abandoned
_RESEND_SECONDS = 10
_CURSOR_POLL_SECONDS = 0.02


async def watch_table(source: Table, link: Link) -> None:
    reader = await _patiently(link, lambda: open_reader(source, link.secrets))
    try:
        await _Watcher(source, link, reader).run()
    finally:
        start_thread(reader.close)  # not awaited: closing can hang too


class _Watcher:
    def __init__(self, table: Table, link: Link, reader: Reader) -> None:
        self._table = table
        self._link = link
        self._reader = reader

    async def run(self) -> None:
        while True:
            if cursor := self._cursor():
                await self._follow(cursor)
            else:
                start = await _patiently(self._link, lambda: self._reader.mark_at(self._link.since))
                await self._send(None, Report(Progress(start, start).position))

    async def _follow(self, cursor: Cursor) -> None:
        """Poll for as long as the cursor stays here."""
        progress = Progress.from_position(cursor.position)
        while self._cursor() == cursor:
            progress, now = await self._look(progress)
            report = progress.report(self._table, cursor.fired_at, now)
            if report and (report.data or report.position != cursor.position):
                await self._send(cursor, report)
            await self._link.looked()
            due = None if report else progress.due(self._table, cursor.fired_at)
            pause = min(self._table.poll, due - now) if due else self._table.poll
            await asyncio.sleep(pause.total_seconds())

    async def _look(self, progress: Progress) -> tuple[Progress, datetime]:
        look = await _patiently(self._link, lambda: self._reader.look(progress.seen))
        now = datetime.now(UTC)
        return progress.after(look, now), now

    async def _send(self, cursor: Cursor | None, report: Report) -> None:
        link = self._link
        previous = cursor.position if cursor else None
        data = msgspec.json.encode(report.data).decode() if report.data else None
        await link.publish(
            TableAdvanced(link.workflow, link.source, previous, report.position, data)
        )
        with suppress(TimeoutError):
            async with asyncio.timeout(_RESEND_SECONDS):
                while self._cursor() == cursor:
                    await asyncio.sleep(_CURSOR_POLL_SECONDS)

    def _cursor(self) -> Cursor | None:
        return self._link.stored(CURSORS, f"{self._link.workflow}/{self._link.source}")


async def _patiently(link: Link, read: Callable[[], Answer]) -> Answer:
    """Wait for a slow source rather than pile more queries on it."""
    complaint = f"The table's source has not answered for over {describe_duration(SLOW_LOOK)}."
    answer = in_own_thread(read)
    try:
        await asyncio.wait([answer], timeout=SLOW_LOOK.total_seconds())
        if not answer.done():
            await link.looked(complaint)
            await asyncio.wait([answer], timeout=(HUNG_LOOK - SLOW_LOOK).total_seconds())
        if not answer.done():
            raise HeadraceError(complaint)
        return answer.result()
    finally:
        answer.cancel()
