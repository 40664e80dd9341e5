"""The JSON documents that services reply with."""

from datetime import datetime

from msgspec import Struct

from headrace_events.messages.payloads import Payload
from headrace_events.messages.work import Event


class SideState(Struct, frozen=True, omit_defaults=True):
    """What one side of a trigger formula has done with its events."""

    name: str
    passed_over: int = 0  # by its filter. This and the next count from the deploy of its rules
    failed: int = 0  # and became dead letters
    open_batches: int = 0
    in_batches: int = 0
    next_close: datetime | None = None  # no batch closes by time before this
    unmatched: int = 0  # events that wait for another side of &
    unmatched_keys: int = 0


class TopicLag(Struct, frozen=True):
    """The records of a topic that one workflow has yet to read."""

    workflow: str
    topic: str
    source: str  # the trigger, which also names other servers
    records: int
    held_because: str | None
    hot_keys: list[str]  # whose records wait while those of other keys are read
    read_per_minute: float = 0  # over the last five minutes
    read_up_to: datetime | None = None  # the time of the last record read, if others follow it


class HeldForBackfill(Struct, frozen=True):
    backfill: str
    after: tuple[str, ...]  # the workflows whose runs of that backfill must end first


class TriggerState(Struct, frozen=True):
    workflow: str
    paused_by: str | None
    pending: int  # events
    missing: list[str]
    errors: dict[str, str]
    next_tick: datetime | None
    events: list[Event] = []  # only some, if many are pending
    sides: list[SideState] = []
    topics: list[TopicLag] = []
    is_under_way: bool = False  # all that waits is a roll-up's periods that have not ended
    clock_note: str | None = None  # what a jump of the clock does to its ticks
    backfills: list[HeldForBackfill] = []


class RunnerState(Struct, frozen=True):
    id: str
    host: str
    slots: int
    busy: int
    queues: tuple[str, ...]
    heard_at: datetime | None
    draining: bool
    clock_ahead: float = 0  # the seconds by which its clock is ahead of the dispatcher's, if far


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
    per_key: bool = False  # then `slots` and `rate` are each key's, and the counts are of all keys


class DispatchState(Struct, frozen=True):
    runners: list[RunnerState]
    waiting: dict[str, int]  # ready tasks, by queue
    reasons: dict[str, str]  # by task, for the run that was asked about
    load: dict[str, QueueLoad] = {}
    pools: list[PoolState] = []  # those that a task holds or waits for


class BulkResult(Struct, frozen=True):
    count: int  # the runs that were cancelled or repaired, or in a dry run those that match
    refused: dict[str, str]  # by run id, why each of the others was left as it is


class Parts(Struct, frozen=True):
    """What a workflow's roll-ups have for one partition."""

    payloads: list[Payload]  # the last version of each part
    problem: str | None  # why they are not enough for a run, if they are not
