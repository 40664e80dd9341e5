"""Lets a client whose copy of history is far behind ask `up` or the console, which keep theirs.

The answer is only a short cut. Without one, the client reads the history itself.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from headrace.client.audit import request_fields
from headrace.client.bus.backend import BusBackend
from headrace.history import fold
from headrace.history.excerpts import Excerpt
from headrace.history.local_copy import FarBehind
from headrace_events import topics
from headrace_events.messages.operations import AskHistory
from headrace_events.messages.public import RunStatus
from headrace_events.records import Partition
from headrace_events.system.aio import cancel_and_wait
from headrace_model.errors import HeadraceError, NotFound, UsageError

Value = TypeVar("Value")

# After this, the client reads history while it waits, as there may be nobody to answer.
_HEAD_START_SECONDS = 0.5
_LONGEST_WAIT_SECONDS = 600


class ListRuns(Struct, tag=True):
    selection: list[Any]  # the fields of a RunSelection
    limit: int
    before: str | None


class Explain(Struct, tag=True):
    subject: str
    task: str | None


class CopyRun(Struct, tag=True):
    run: str
    with_logs: bool
    layout: int  # of the tables that the rows are for


Question = ListRuns | Explain | CopyRun


class Answer(Struct, omit_defaults=True):
    value: Any = None
    error: str | None = None  # what is wrong with the question
    is_not_found: bool = False


async def read_or_ask(
    bus: BusBackend,
    read: Callable[[BusBackend], Awaitable[Value]],
    question: Question,
    answer_type: Any,
) -> Value:
    """`read` finds the same answer in the client's own copy."""
    if bus.is_shared:
        return await read(bus)
    _, history = await bus.connect()
    with suppress(FarBehind):
        return await read(await bus.using(history.if_near(bus.reading_allowance)))
    bus.note_short_cut()

    async def read_later() -> Value:
        await asyncio.wait([asking], timeout=_HEAD_START_SECONDS)
        if asking.done() and asking.result():
            await asyncio.Future()  # until it is cancelled
        return await read(bus)

    asking = asyncio.create_task(_ask(bus, question))
    reading = asyncio.create_task(read_later())
    try:
        await asyncio.wait([asking, reading], return_when=asyncio.FIRST_COMPLETED)
        if not (asking.done() and (answer := asking.result())):
            return await reading
    finally:
        await cancel_and_wait(asking, reading)
    if answer.error:
        raise (NotFound if answer.is_not_found else UsageError)(answer.error)
    value: Value = msgspec.convert(answer.value, answer_type)
    return value


async def _ask(bus: BusBackend, question: Question) -> Answer | None:
    request = AskHistory(*request_fields(), msgspec.json.encode(question).decode())
    try:
        return msgspec.convert(await bus.ask(request, _LONGEST_WAIT_SECONDS), Answer)
    except HeadraceError:  # it was refused, or this client may not write to the bus
        return None


async def read_run(bus: BusBackend, run: str, with_logs: bool) -> tuple[RunStatus, list[Partition]]:
    """With the partitions that hold the run's records, on which history has then caught up."""
    status, (installation, history) = await bus.find_run(run), await bus.connect()
    partitions = await bus.status_partitions(status.workflow)
    if with_logs:
        partitions.append(installation.partition_for(topics.TASK_LOGS, status.run_id))
        await history.catch_up_on(partitions[-1:])
    return status, partitions


@asynccontextmanager
async def open_run(
    bus: BusBackend, run: str, *, with_logs: bool = False
) -> AsyncIterator[tuple[BusBackend, RunStatus]]:
    """As `find_run`, with a back end whose history may have no other run."""

    async def read(own: BusBackend) -> RunStatus | Excerpt:
        return (await read_run(own, run, with_logs))[0]

    found: RunStatus | Excerpt | None = None if with_logs else await bus.excerpt_of_requested(run)
    if found is None:
        await bus.acknowledged(run, None)
        bus.unacknowledged.pop(run, None)
        found = await read_or_ask(bus, read, CopyRun(run, with_logs, fold.LAYOUT), Excerpt)
    if isinstance(found, RunStatus):
        yield bus, found
        return
    async with bus.using_excerpt(found) as own:
        yield own, await own.find_run(run)
