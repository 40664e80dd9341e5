"""The JSON documents that services reply with."""

from datetime import datetime

from msgspec import Struct

from headrace_events.messages.work import Event


class TriggerState(Struct, frozen=True):
    workflow: str
    paused_by: str | None
    pending: int  # batches of events: one update, one tick, or files that settled together
    missing: list[str]
    errors: dict[str, str]
    next_tick: datetime | None
    events: list[Event] = []


class RunnerState(Struct, frozen=True):
    id: str
    host: str
    slots: int
    busy: int
    queues: tuple[str, ...]
    heard_at: datetime | None
    draining: bool


class QueueLoad(Struct, frozen=True):
    waiting: int = 0
    running: int = 0
    demand: int = 0  # the slots it could use now: a task that its pool holds back needs none


class PoolState(Struct, frozen=True):
    name: str
    slots: int | None
    busy: int
    waiting: int
    rate: str | None = None


class DispatchState(Struct, frozen=True):
    runners: list[RunnerState]
    waiting: dict[str, int]  # ready tasks, by queue
    reasons: dict[str, str]  # by task, for the run that was asked about
    load: dict[str, QueueLoad] = {}
    pools: list[PoolState] = []  # those that a task holds or waits for


class BulkResult(Struct, frozen=True):
    count: int  # the runs that were cancelled or repaired, or in a dry run those that match
    refused: dict[str, str]  # by run id, why each of the others was left as it is
