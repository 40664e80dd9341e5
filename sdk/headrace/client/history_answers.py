"""Answers the questions of clients that have no copy of history: see `history_questions`."""

import asyncio
from contextlib import suppress

import msgspec

from headrace.client import explanations
from headrace.client.bus import readers
from headrace.client.bus.backend import BusBackend, Connection
from headrace.client.bus.history_questions import (
    Answer,
    CopyRun,
    Explain,
    ListRuns,
    Question,
    read_run,
)
from headrace.client.run_selection import RunSelection
from headrace.client.settings import ClientSettings
from headrace.history import fold
from headrace_events import topics
from headrace_events.bus.checked_reader import read_checked
from headrace_events.messages.operations import AskHistory, Reply
from headrace_model.errors import HeadraceError, NotFound, UsageError
from headrace_model.limits import KIB, VALUE_BYTES

_READ_SECONDS = 60
_RETRY_SECONDS = 5
_INLINE_BYTES = 200 * KIB  # `replies` may take no record over 256 KiB
# A larger answer would hold up the services that share this event loop.
_MOST_RUNS, _MOST_ATTEMPTS = 2000, 20_000


class _Declined(HeadraceError):
    """The client is to read history itself."""


async def keep_answering(connection: Connection) -> None:
    bus, key = connection.installation.bus, AskHistory.record_key.encode()
    partitions = connection.installation.partitions(topics.REPLIES)
    async with asyncio.TaskGroup() as answering:
        while True:
            with suppress(HeadraceError):
                async with read_checked(bus, await bus.ends(partitions)) as reader:
                    while True:
                        asked = [it for it in await reader.read(_READ_SECONDS) if it.key == key]
                        for request in readers.decode_messages(asked):
                            if isinstance(request, AskHistory):
                                answering.create_task(_reply(connection, request))
            await asyncio.sleep(_RETRY_SECONDS)


async def _reply(connection: Connection, request: AskHistory) -> None:
    try:
        json = msgspec.json.encode(await _answer(connection, request))
        if len(json) > VALUE_BYTES:
            raise _Declined("The answer is too large.")
        reply = Reply(
            request.request, await connection.installation.blobs.pack(json, _INLINE_BYTES)
        )
    except Exception as error:  # no question may stop the services, and the client can do without
        reply = Reply(request.request, refusal=repr(error)[:1000])
    with suppress(HeadraceError):
        await connection.installation.publish(reply)


async def _answer(connection: Connection, request: AskHistory) -> Answer:
    question = msgspec.json.Decoder(Question).decode(request.question)
    try:
        return Answer(await _look_up(BusBackend(ClientSettings(), connection), question))
    except UsageError as error:
        return Answer(error=str(error), is_not_found=isinstance(error, NotFound))


async def _look_up(bus: BusBackend, question: Question) -> object:
    match question:
        case ListRuns(selection, limit, before) if 0 <= limit <= _MOST_RUNS:
            return await RunSelection(*selection).summaries(await bus.history(), limit, before)
        case Explain(subject, task):
            return await explanations.explain(bus, subject, task)
        case CopyRun(run, with_logs, fold.LAYOUT):
            status, partitions = await read_run(bus, run, with_logs)
            _, history = await bus.connect()
            if not history.attempts.has_more_than(status.run_id, _MOST_ATTEMPTS):
                return await history.excerpt_of(status.run_id, partitions)
    raise _Declined("The answer is too large, or is for another version.")
