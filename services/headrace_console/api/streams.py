"""Streams of statuses, of logs, and of notices that something has changed."""

import asyncio
import re
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Annotated

from fastapi import Header, Request
from starlette.responses import StreamingResponse

from headrace.history.documents import Status
from headrace.history.local_copy import History
from headrace_console.api.routing import route
from headrace_console.api.server_events import event, respond
from headrace_console.authorization import Caller, Client, Viewer
from headrace_console.bus_follower import STATUS_TOPICS, Batch, Follower
from headrace_events import topics
from headrace_events.records import Positions
from headrace_model.errors import UsageError

_CHANGE_SECONDS = 0.25
_KEYED_BY_WORKFLOW = {topic.name for topic in STATUS_TOPICS}


@route("GET", "/stream")
async def stream_status(
    request: Request,
    caller: Viewer,
    workflow: str | None = None,
    tasks: bool = False,
    triggers: bool = False,
    from_start: bool = False,
    last_event_id: Annotated[str | None, Header(description="Go on from this event.")] = None,
) -> StreamingResponse:
    """`ready`, then a `status` for each change of a run and each alert.

    `tasks` adds task status, and `triggers` the errors of sources that cannot be read.
    """
    follower: Follower = request.app.state.follower
    names = _KEYED_BY_WORKFLOW if tasks else _KEYED_BY_WORKFLOW - {topics.TASK_STATUS.name}
    positions = {
        each: end for each, end in sorted((await follower.now()).items()) if each.topic in names
    }
    if last_event_id:
        positions = _resumed(positions, last_event_id)
    elif from_start:
        positions = dict.fromkeys(positions, 0)

    async def events() -> AsyncGenerator[bytes, None]:
        yield event("ready", id=_id_of(positions))
        async with aclosing(follower.batches(positions)) as batches:
            async for batch in batches:
                visible, wanted = await _visible(batch, caller, workflow), []
                is_own = await _ownership_test(caller.history, visible)
                for delivery, status in batch.statuses if visible else ():
                    if delivery.offset >= positions[delivery.partition]:
                        positions[delivery.partition] = delivery.offset + 1
                        is_asked_for = triggers or not status.state.startswith("trigger_")
                        if is_asked_for and status.workflow in visible and is_own(status):
                            wanted.append(status)
                if wanted:  # an id grows with the partitions, so only the last of a batch has one
                    last = event("status", wanted.pop(), _id_of(positions))
                    yield b"".join(event("status", each) for each in wanted) + last

    return respond(request, events())


@route("GET", "/changes")
async def stream_changes(
    request: Request, caller: Viewer, workflow: str | None = None
) -> StreamingResponse:
    """`ready`, then an empty `change` when it is worth looking again, at most four a second."""
    follower: Follower = request.app.state.follower
    start, changed = await follower.now(), asyncio.Event()

    async def matters(batch: Batch) -> bool:
        if batch.topic in _KEYED_BY_WORKFLOW:
            return bool(await _visible(batch, caller, workflow))
        return batch.topic != topics.DEAD_LETTERS.name or caller.project is None

    async def listen() -> None:
        async with aclosing(follower.batches(start)) as batches:
            async for batch in batches:
                if not changed.is_set() and await matters(batch):
                    changed.set()

    async def events() -> AsyncGenerator[bytes, None]:
        yield event("ready")
        listening = asyncio.create_task(listen())
        listening.add_done_callback(lambda _: changed.set())
        try:
            while await changed.wait() and not listening.done():
                changed.clear()
                yield event("change")
                await asyncio.sleep(_CHANGE_SECONDS)
            await listening
        finally:
            listening.cancel()

    return respond(request, events())


@route("GET", "/runs/{run}/logs")
async def stream_logs(
    request: Request,
    client: Client,
    run: str,
    task: str | None = None,
    follow: bool = False,
    batched: bool = False,
) -> StreamingResponse:
    """A `line` for each that the tasks printed, then `end`. `follow` lasts as long as the run.

    `batched` sends `lines` instead, each with a list, which is much quicker for a long log.
    """
    batches = await client.open_logs(run, task, follow=follow)

    async def events() -> AsyncGenerator[bytes, None]:
        yield event("ready")
        async with aclosing(batches):
            async for lines in batches:
                if batched:
                    yield event("lines", lines)
                else:
                    yield b"".join(event("line", each) for each in lines)
        yield event("end")

    return respond(request, events())


async def _visible(batch: Batch, caller: Caller, workflow: str | None) -> set[str]:
    """The workflows of a batch that the caller asked for, and may see."""
    names = batch.keys if workflow is None else batch.keys & {workflow}
    if names and caller.project is not None:
        await caller.history.catch_up(topics.DEPLOYMENTS)
    return set(filter(caller.history.may_see, names))


async def _ownership_test(history: History, workflows: set[str]) -> Callable[[Status], bool]:
    """False for the statuses of another project that had the workflow's name before."""
    taken = {name: time for name in workflows if (time := history.taken_over_at(name))}
    if taken:
        await history.catch_up(topics.RUN_STATUS)

    def is_own(status: Status) -> bool:
        if status.workflow not in taken:
            return True
        is_since = status.time.timestamp() >= taken[status.workflow]
        return is_since and (status.run_id is None or history.runs.find(status.run_id) is not None)

    return is_own


def _id_of(positions: Positions) -> str:
    return ".".join(map(str, positions.values()))


def _resumed(ends: Positions, id: str) -> Positions:
    offsets = id.split(".")
    if len(offsets) != len(ends) or not all(re.fullmatch("[0-9]{1,18}", it) for it in offsets):
        raise UsageError("That Last-Event-ID is not from this stream. Leave it out.")
    return dict(zip(ends, map(int, offsets), strict=True))
