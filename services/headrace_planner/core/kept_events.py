"""Events that runs may wait for or be cancelled by, kept by source and key until they expire."""

from collections.abc import Iterator
from datetime import datetime, timedelta

import msgspec

from headrace_events.messages.runs import EventsRead
from headrace_events.processor.step import SOON, Step
from headrace_planner.core.listening_state import (
    EXPIRING,
    KEPT,
    KEPT_BLOBS,
    KEPT_COUNTS,
    UNFINISHED,
    Expiring,
    KeptEvent,
    key_prefix,
    sortable,
)
from headrace_planner.core.state import ADMISSIONS
from headrace_planner.core.work_items import ExpireEvents

# Both count from when an event is read, on top of the workflow's longest lookback.
KEPT_AT_LEAST = timedelta(days=1)
KEPT_AT_MOST = timedelta(days=7)
_SHORTEST_PAUSE = timedelta(minutes=1)
_ROWS_PER_STEP = 500


class _ReadEvent(msgspec.Struct):
    """An `Event`, with its data left as it is."""

    id: str
    name: str
    key: str
    time: datetime
    data: msgspec.Raw
    position: tuple[int, int] | None = None


def keep(step: Step, read: EventsRead) -> list[str]:
    """Gives the `key_prefix` of each key that has a new event."""
    workflow, lookback = read.workflow, timedelta(seconds=read.lookback)
    events = msgspec.json.decode(step.unpack(read.events), type=list[_ReadEvent])
    count = step.get(KEPT_COUNTS, workflow) or 0
    step.put(KEPT_COUNTS, workflow, count + len(events))
    prefixes = [key_prefix(workflow, read.source, event.key) for event in events]
    rows = []
    for number, (prefix, event) in enumerate(zip(prefixes, events, strict=True), count):
        rows.append(row := f"{prefix}{sortable(event.time)}/{number:015}")
        data = step.pack(bytes(event.data))
        step.put(KEPT, row, KeptEvent(event.id, event.name, event.time, data, event.position))
        if data.blob:
            step.put(KEPT_BLOBS, row, data.blob.id)
    due = step.now + lookback + KEPT_AT_LEAST
    expiring = Expiring(
        due + step.clock_offset, max(event.time for event in events) + lookback, tuple(rows)
    )
    step.put(EXPIRING, f"{workflow}/{sortable(expiring.due)}/{count}", expiring)
    if not (armed := step.due_time(_timer(workflow))) or due < armed:
        step.set_timer(_timer(workflow), due, ExpireEvents(workflow))
    return list(dict.fromkeys(prefixes))


def since(step: Step, prefix: str, time: datetime) -> Iterator[KeptEvent]:
    """The events of one source and key from `time` on, oldest first."""
    return (event for _, event in step.scan(KEPT, prefix, prefix + sortable(time)))


def expire(step: Step, workflow: str) -> None:
    _, oldest_run = next(step.scan(UNFINISHED, f"{workflow}/"), (None, None))
    admission = step.get(ADMISSIONS, workflow)
    for name, batch in step.scan(EXPIRING, f"{workflow}/"):
        # The runs of a paused workflow are still to come, so any of them may be that old.
        is_wanted = (admission and admission.is_paused) or (
            oldest_run and oldest_run <= batch.wanted_until
        )
        if (expires := batch.due - step.clock_offset) > step.now:
            due = max(expires, step.now + _SHORTEST_PAUSE)
        elif is_wanted and step.now < (last := expires - KEPT_AT_LEAST + KEPT_AT_MOST):
            due = min(step.now + KEPT_AT_LEAST, last)
        elif len(step.writes) >= _ROWS_PER_STEP:
            due = SOON
        else:
            _delete(step, name, batch)
            continue
        step.set_timer(_timer(workflow), due, ExpireEvents(workflow))
        return
    step.delete(KEPT_COUNTS, workflow)


def on_resume(step: Step, workflow: str) -> None:
    """Leave time for the runs that the pause held back to be requested."""
    if due := step.due_time(_timer(workflow)):
        due = max(due, step.now + timedelta(hours=1))
        step.set_timer(_timer(workflow), due, ExpireEvents(workflow))


def blobs(step: Step) -> list[str]:
    return [id for _, id in step.scan(KEPT_BLOBS)]


def _delete(step: Step, name: str, batch: Expiring) -> None:
    step.delete(EXPIRING, name)
    for row in batch.rows:
        if step.require(KEPT, row).data.blob:
            step.delete(KEPT_BLOBS, row)
        step.delete(KEPT, row)


def _timer(workflow: str) -> str:
    return f"expire/{workflow}"
