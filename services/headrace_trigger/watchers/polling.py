"""Polls one source, and has each batch's events and cursor committed together.

A report names the position that it starts from, and the core drops it if the stored cursor is
elsewhere. So any report can safely be made twice.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

from headrace.execution.polling import BUILT_IN_SOURCES
from headrace_events.messages.trigger_inbox import TableAdvanced
from headrace_events.system.threads import start_thread
from headrace_model.durations import describe_duration
from headrace_model.errors import HeadraceError
from headrace_model.triggers import Polled, Table
from headrace_trigger.core.cursors import CURSORS, Cursor
from headrace_trigger.watchers import blocking_calls
from headrace_trigger.watchers.batches import Batch, Poller, PollFunction, Request
from headrace_trigger.watchers.context import WatchContext
from headrace_trigger.watchers.plugin_host import in_process

_RESEND_SECONDS = 10
_COMMIT_CHECK_SECONDS = 0.02


async def watch_polled(source: Polled, context: WatchContext) -> None:
    host = _in_thread if source.kind in BUILT_IN_SOURCES else in_process
    unstored: dict[Cursor | None, Any] = {}  # a postponed cursor, by the stored one that it follows
    async with host(source, context) as poll:
        while True:
            stored = _stored_cursor(context)
            number, cursor = _decode_position(stored)
            cursor = unstored.get(stored, cursor)
            fired_at = stored.fired_at if stored else None
            began = datetime.now(UTC)
            batch = await poll(Request(source.kind, source.config, cursor, context.since, fired_at))
            if batch.error:
                raise HeadraceError(batch.error)
            if batch.cursor != cursor:
                await _advance(context, stored, number + 1, batch)
            await context.report_health()
            if not batch.has_more:
                await context.report_caught_up(began)
            delay = timedelta(0) if batch.has_more else source.poll
            unstored.clear()
            if batch.postponed:
                delay = min(delay, batch.postponed.until - datetime.now(UTC))
                if batch.cursor == cursor:
                    unstored[stored] = batch.postponed.cursor
            await asyncio.sleep(delay.total_seconds())


def _stored_cursor(context: WatchContext) -> Cursor | None:
    return context.stored(CURSORS, f"{context.workflow}/{context.source}")


def _decode_position(stored: Cursor | None) -> tuple[int, Any]:
    """Batches are numbered, so that a late report is dropped even if a cursor comes round again."""
    position = msgspec.json.decode(stored.position if stored else "[0,null]")
    is_numbered = isinstance(position[0], int)  # 0.1.0 stored a table's cursor bare
    return (position[0], position[1]) if is_numbered else (0, position)


async def _advance(context: WatchContext, stored: Cursor | None, number: int, batch: Batch) -> None:
    """Returns once the stored cursor has moved, or it is time to poll and report again."""
    previous = stored.position if stored else None
    position = msgspec.json.encode((number, batch.cursor)).decode()
    events = msgspec.json.encode(batch.events).decode() if batch.events else None
    await context.publish(
        TableAdvanced(context.workflow, context.source, previous, position, events)
    )
    with suppress(TimeoutError):
        async with asyncio.timeout(_RESEND_SECONDS):
            while _stored_cursor(context) == stored:
                await asyncio.sleep(_COMMIT_CHECK_SECONDS)


@asynccontextmanager
async def _in_thread(source: Polled, context: WatchContext) -> AsyncIterator[PollFunction]:
    """A built-in source is not user code, so it is spared the cost of a process."""
    poller = Poller()
    secret = source.secret and context.secrets.get(source.secret)  # read again after any error
    slow = min(timedelta(seconds=blocking_calls.SLOW_SECONDS), source.timeout)
    subject = "The table's source" if isinstance(source, Table) else "The source"
    error = f"{subject} has not answered for over {describe_duration(slow)}."

    async def poll(request: Request) -> Batch:
        calls = blocking_calls.BlockingCalls(context, error)
        with suppress(TimeoutError):
            async with asyncio.timeout(source.timeout.total_seconds()):
                return await calls.call(poller.poll, request, secret)
        return Batch(error=error)

    try:
        yield poll
    finally:
        start_thread(poller.close)  # not awaited: closing can hang too
