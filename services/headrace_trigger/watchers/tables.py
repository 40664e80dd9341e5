"""Polls one table and reports how it moves on."""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import TypeVar

from headrace.sources.tables.polling import open_reader
from headrace.sources.tables.positions import Reader
from headrace.sources.tables.progress import Progress
from headrace_events.system.threads import in_own_thread, start_thread
from headrace_model.durations import describe_duration
from headrace_model.errors import HeadraceError
from headrace_model.triggers import Table
from headrace_trigger.core.cursors import Cursor
from headrace_trigger.watchers.context import Link
from headrace_trigger.watchers.cursors import advance, cursor_of

Answer = TypeVar("Answer")

SLOW_LOOK = timedelta(seconds=30)  # shows as the trigger's error, while the look goes on
HUNG_LOOK = timedelta(minutes=10)  # is abandoned


async def watch_table(source: Table, link: Link) -> None:
    reader = await _in_thread(link, lambda: open_reader(source, link.secrets))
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
            if cursor := cursor_of(self._link):
                await self._follow(cursor)
            else:
                start = await _in_thread(self._link, lambda: self._reader.mark_at(self._link.since))
                await advance(self._link, None, Progress(start, start).position, None)

    async def _follow(self, cursor: Cursor) -> None:
        """Poll for as long as the cursor stays here."""
        progress = Progress.from_position(cursor.position)
        while cursor_of(self._link) == cursor:
            progress, now = await self._look(progress)
            report = progress.report(self._table, cursor.fired_at, now)
            if report and (report.data or report.position != cursor.position):
                await advance(self._link, cursor, report.position, report.data)
            await self._link.looked()
            due = None if report else progress.due(self._table, cursor.fired_at)
            pause = min(self._table.poll, due - now) if due else self._table.poll
            await asyncio.sleep(pause.total_seconds())

    async def _look(self, progress: Progress) -> tuple[Progress, datetime]:
        look = await _in_thread(self._link, lambda: self._reader.look(progress.seen))
        now = datetime.now(UTC)
        return progress.after(look, now), now


async def _in_thread(link: Link, read: Callable[[], Answer]) -> Answer:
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
