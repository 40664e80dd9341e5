"""OpenLineage events that the receiver has not taken yet, in order.

Each row has all that its event needs, so it outlasts the statuses and blobs that it was made from.
Alerts have an outbox of their own, as they need no order and are given up after a day.
"""

from datetime import datetime
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from headrace_events.messages.notifier_inbox import LINEAGE_STATE, LineageState
from headrace_events.messages.public import DeadLetter
from headrace_events.processor.step import Step, Table
from headrace_model import limits
from headrace_model.names import derive_id
from headrace_notifier.core.lineage.datasets import Dataset
from headrace_notifier.core.outbox import key_of

EventType = Literal["START", "COMPLETE", "FAIL", "ABORT"]


class RunName(Struct, frozen=True, array_like=True):
    """A workflow's run, or one repair of it."""

    namespace: str
    workflow: str
    run_id: str
    repairs: int = 0


class AttemptName(Struct, frozen=True, array_like=True):
    task: str  # without indexes
    indexes: tuple[int, ...]
    number: int


class LineageEvent(Struct, frozen=True, omit_defaults=True):
    type: EventType
    time: datetime
    run: RunName
    version: str
    nominal_start: datetime
    nominal_end: datetime | None = None
    partition: str | None = None
    parent: RunName | None = None  # of a child run
    attempt: AttemptName | None = None  # unless it is about the run itself
    inputs: tuple[Dataset, ...] = ()
    outputs: tuple[Dataset, ...] = ()
    state: str | None = None  # that it ended in
    error: str | None = None

    @property
    def job(self) -> str:
        return f"{self.run.workflow}.{self.attempt.task}" if self.attempt else self.run.workflow


class Rejected(Struct, frozen=True):
    number: int
    reason: str
    json: bytes


class Tried(Struct, frozen=True):
    """What the sender has found since it last reported."""

    accepted: tuple[int, ...] = ()
    rejected: tuple[Rejected, ...] = ()
    error: str | None = None  # why some events still wait


EVENTS = Table("lineage-event", LineageEvent)
_STATE = Table(LINEAGE_STATE, LineageState)


def state(step: Step) -> LineageState:
    return step.get(_STATE, "") or LineageState()


def switch(step: Step, *, is_on: bool) -> None:
    if (before := state(step)).is_on != is_on:
        step.put(_STATE, "", replace(before, is_on=is_on, error=None))


def enqueue(step: Step, event: LineageEvent) -> None:
    before = state(step)
    step.put(EVENTS, key_of(before.issued), event)
    step.put(_STATE, "", replace(before, issued=before.issued + 1, waiting=before.waiting + 1))


def on_tried(step: Step, tried: Tried) -> None:
    done = [*tried.accepted, *(each.number for each in tried.rejected)]
    for number in done:
        step.delete(EVENTS, key_of(number))
    for each in tried.rejected:
        id, value = derive_id("lineage", each.number, each.json), each.json[: limits.INLINE_BYTES]
        step.emit(DeadLetter(id, step.now, "notifier", each.reason, value=value))
    before = state(step)
    after = replace(before, waiting=before.waiting - len(done), error=tried.error)
    if after != before:
        step.put(_STATE, "", after)
