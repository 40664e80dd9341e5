"""Reads from the bus itself: status as it happens, logs, and stored lists of events."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence

import msgspec

from headrace.history.documents import LogLine, Status
from headrace.history.local_copy import History
from headrace.history.log_lines import LineAssembler
from headrace_events import topics
from headrace_events.bus.checked_reader import read_checked
from headrace_events.codec import encoding
from headrace_events.installation.installation import Installation
from headrace_events.installation.kept_history import WithKept
from headrace_events.messages.base import Message
from headrace_events.messages.payloads import Payload
from headrace_events.messages.public import Alert, RunStatus, TaskLog, TaskStatus
from headrace_events.messages.work import Event
from headrace_events.records import Delivery, Partition, Positions

_READ_SECONDS = 5

WatchStart = Awaitable[tuple[Installation, Positions]]


def decode_messages(batch: Sequence[Delivery]) -> list[Message]:
    return [message for _, message in encoding.decode_public(batch)]


async def events_in(installation: Installation, payloads: Sequence[Payload]) -> list[list[Event]]:
    """Those of each payload."""
    blobs = await installation.blobs.get_all(each.blob for each in payloads if each.blob)
    texts = (blobs[each.blob.digest] if each.blob else each.json or "[]" for each in payloads)
    return [msgspec.json.decode(text, type=list[Event]) for text in texts]


async def statuses(
    starting: WatchStart, workflow: str | None, with_triggers: bool
) -> AsyncGenerator[Status, None]:
    installation, start = await starting
    async with read_checked(installation.bus, start) as reader:
        while True:
            for message in decode_messages(await reader.read(_READ_SECONDS)):
                status = as_status(message)
                is_wanted = status and (with_triggers or not status.state.startswith("trigger_"))
                if status and is_wanted and workflow in (None, status.workflow):
                    yield status


def as_status(message: Message) -> Status | None:
    if not isinstance(message, RunStatus | TaskStatus | Alert):
        return None
    shared = {name: getattr(message, name, None) for name in Status.__struct_fields__}
    return Status(**shared | {"triggers": shared["triggers"] or ()})  # type: ignore[arg-type]


async def log_lines(
    installation: Installation,
    history: History,
    run: RunStatus,
    wanted: Callable[[str], bool],
    *,
    follow: bool,
) -> AsyncGenerator[list[LogLine], None]:
    bus, lines = installation.bus, LineAssembler()
    logs = installation.partition_for(topics.TASK_LOGS, run.run_id)
    status = installation.partition_for(topics.RUN_STATUS, run.workflow)
    key = run.run_id.encode()

    async def lines_in(batch: Sequence[Delivery]) -> AsyncIterator[list[LogLine]]:
        chunks = decode_messages(
            [each for each in batch if each.key == key and each.partition == logs]
        )
        for chunk in chunks:
            if isinstance(chunk, TaskLog) and wanted(chunk.task):
                if complete := list(lines.add(chunk)):
                    yield complete
                await asyncio.sleep(0)  # a long log must not keep the event loop to itself

    await history.catch_up_on([logs, status])
    start = history.positions([logs, status])
    first, last = history.runs.log_span(run.run_id) or (start[logs], start[logs] - 1)
    ends: dict[Partition, int] = {logs: last + 1}
    is_live = follow and not _has_ended(history, run.run_id)
    async with bus.read({logs: first} | ({status: start[status]} if is_live else {})) as plain:
        reader = WithKept(bus, plain, [logs])
        while is_live and not _has_ended(history, run.run_id):
            batch = await reader.read(1)
            async for complete in lines_in(batch):
                yield complete
            if changes := [each for each in batch if each.partition == status]:
                await history.fold_in(
                    changes, {status: reader.positions[status]}, {status: start[status]}
                )
                start[status] = reader.positions[status]
        async for batch in reader.until(await bus.ends([logs]) if is_live else ends):
            async for complete in lines_in(batch):
                yield complete
    if rest := list(lines.finish_all()):
        yield rest


def _has_ended(history: History, run_id: str) -> bool:
    status = history.runs.find(run_id)
    return status is not None and status.state.ended
