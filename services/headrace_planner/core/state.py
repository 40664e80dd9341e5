"""What the planner stores. Rows are per task instance, so a step's cost is not the run's size."""

from collections.abc import Collection
from datetime import datetime, timedelta
from typing import cast

from msgspec import Struct

from headrace_events.messages.payloads import Payload
from headrace_events.messages.runs import Release, RunRequest, WatchRun
from headrace_events.messages.task_queries import CacheEntry, KeepInCache, UseCached
from headrace_events.processor.step import Table
from headrace_model.address import Address
from headrace_model.approvals import Answer
from headrace_model.joins import Ending
from headrace_model.names import derive_id
from headrace_model.spec import Approval, ChildRun
from headrace_model.states import RunState, TaskState

# How many items a map opens ahead of those that have begun.
MAP_WINDOW = 2000
# Fields whose stored name differs from their name here.
_STORED_AS = {
    "outcome": "ruling",
    "merged_ticks": "also_at",
    "repair_plan": "redo",
    "join_state": "tally",
    "upstream": "links",
    "is_in_flight": "is_out",
    "has_give_up_timer": "is_timed",
    "awaits_previous_run": "awaits_past",
    "progress_to_resume": "to_take_up",
    "status_count": "shown",
    "own_wait": "child",
    "child_run_end": "child_ended",
}


class RunOutcome(Struct, frozen=True):
    """How a run will end, once its tasks and callbacks have ended."""

    state: RunState
    reason: str | None = None
    stops_tasks_as: TaskState | None = None  # set by a cancel or a timeout


class RepairPlan(Struct, frozen=True, omit_defaults=True):
    """What the current repair runs again: `tasks`, or else all that failed or never ran."""

    tasks: frozenset[Address] = frozenset()
    downstream: bool = True
    mark: TaskState | None = None
    had_succeeded: bool = False
    reuses_results: bool = True


class Run(Struct, frozen=True, omit_defaults=True, rename=_STORED_AS):
    request: RunRequest
    state: RunState = RunState.QUEUED
    outcome: RunOutcome | None = None
    tasks_done: bool = False
    callbacks: int = 0  # how many are still running
    merged: int = 0  # how many later requests were coalesced into it
    merged_bytes: int = 0
    merged_ticks: tuple[datetime, ...] = ()  # earlier logical times that it also covers
    merged_into: str | None = None
    is_replaced: bool = False
    generation: int = 0  # how often it has been repaired
    repair_plan: RepairPlan = RepairPlan()
    started_at: datetime | None = None
    ended_at: datetime | None = None
    key_place: str | None = None  # its row in QUEUED_OF_KEY, when it was last queued there
    repair_place: int | None = None  # its number in QUEUED, when it was last queued for a repair
    previous_of_key: str | None = None  # a run's id, if its workflow reads earlier runs
    # When its own events came. Only in a workflow with `wait_for_event` or `cancel_on`.
    first_event_at: datetime | None = None
    last_event_at: datetime | None = None
    # Only in a workflow with deadlines: when it was requested, and which are still to come.
    queued_at: datetime | None = None
    deadlines: tuple[int, ...] = ()
    sent_at: float = 0  # of a trigger's request that had to queue
    started_over_at: datetime | None = None  # by a repair that reused no result
    success_rows: frozenset[str] = frozenset()  # those that it has written to LAST_SUCCESS

    @property
    def results_since(self) -> datetime | None:
        """None of its results is older than this."""
        return self.started_over_at or self.started_at

    @property
    def is_queued_by_trigger(self) -> bool:
        """A repair is a person's request, whoever made the first."""
        return self.state is RunState.QUEUED and self.request.is_triggered and not self.generation

    @property
    def logical_times(self) -> tuple[datetime, ...]:
        return (*self.merged_ticks, self.request.logical_time)


class JoinState(Struct, frozen=True, omit_defaults=True, rename=_STORED_AS):
    """How a pending node's upstream nodes have ended so far, and how many of them have."""

    seen: frozenset[Ending] = frozenset()
    named: frozenset[tuple[str, Ending]] = frozenset()  # of parents that its formula names
    parents: int = 0
    awaited: int = 0
    upstream: int = 0  # counted only in a repair
    is_stale: bool = False  # in a repair: one of them ran again


class Gathered(Struct, frozen=True, omit_defaults=True):
    """What has been read so far of a map's items, once they have all ended."""

    items: int = 0
    parts: tuple[Payload, ...] = ()  # lists, which joined are the list of their results
    size: int = 0  # of those results, with a comma each
    failure: str | None = None  # the first
    # Airflow only.
    failures: int = 0
    endings: dict[str, frozenset[Ending]] = {}


class Progress(Struct, frozen=True, omit_defaults=True):
    """How far a map is through its items, or a loop through its passes."""

    size: int
    started: int = 0
    open: int = 0
    failed: int = 0
    reusable: int = 0  # in a repair: how many of its first frames may be reused
    begun: int = 0  # in a large map: no task of an item from this one on has left the queue
    gathered: Gathered | None = None

    @property
    def is_within_window(self) -> bool:
        """Items are alike, so while a window of them waits for slots, one more would wait too."""
        return min(self.open, self.started - self.begun) < MAP_WINDOW


class Awaited(Struct, frozen=True, omit_defaults=True):
    """The event that a task waits for: its key, and between when it must have come."""

    key: str
    since: datetime
    until: datetime | None
    is_time_up: bool = False
    # The sources that must be read up to a time before the wait can end.
    unread: tuple[str, ...] = ()
    unread_until: datetime | None = None
    dropped: tuple[str, ...] = ()  # those that are no longer read, and so hold nothing up
    clock_offset: timedelta = timedelta()  # the step's, when `since` and `until` were set


class Instance(Struct, frozen=True, omit_defaults=True, rename=_STORED_AS):
    """One node at one address. A node that nothing has happened to has no row."""

    state: TaskState = TaskState.PENDING

    # Before it starts.
    join_state: JoinState = JoinState()
    awaits_previous_run: bool = False  # for `depends_on_past`

    # While a task or a wait is active.
    dispatches: int = 0  # events about any but the latest are ignored
    attempts: int = 0  # the dispatches that count against retries, which further polls do not
    is_in_flight: bool = False  # the latest dispatch has no result yet
    is_successor: bool = False  # for that dispatch, a runner went on to it by itself
    is_polling: bool = False  # the next dispatch continues the same attempt
    withdrawn_as: TaskState | None = None  # it is being stopped, and will end in this state
    has_give_up_timer: bool = False
    is_overdue: bool = False  # that timer fired during a poll
    notes: Payload | None = None  # what the task has saved for its later dispatches
    is_idle: bool = False  # the task only waits, so a lost dispatch costs it no attempt
    awaited: Awaited | None = None
    cache_use: tuple[int, KeepInCache | UseCached] | None = None  # by the dispatch of this number

    # While a map or a loop is active.
    progress: Progress | None = None

    # Once it has ended.
    result: Payload | None = None
    values: Payload | None = None
    chosen: tuple[str, ...] | None = None  # the outcomes that a branch took
    error: str | None = None

    # In a repair.
    generation: int = 0  # the run's, when this row was written
    attempts_before: int = 0  # in earlier generations, as each repair gets all its retries
    earlier: "Instance | None" = None  # how it last ended, until this generation decides on it
    is_kept: bool = False  # it was not run again
    progress_to_resume: Progress | None = None  # held while it awaits the previous run

    # Airflow only.
    endings: dict[str, frozenset[Ending]] = {}  # of a map: how each node in it ended, in all items
    status_count: int = 0  # how many statuses the task has published through its queries
    own_wait: ChildRun | Approval | None = None  # that the task has asked for, and waits on
    answer: Answer | None = None  # to its last approval
    child_run_end: tuple[TaskState, str, str | None] | None = None  # its state, detail and id

    # Databricks only, where the delay before a retry counts from the attempt's start.
    started_at: datetime | None = None

    def endings_of(self, parts: Collection[str] = ()) -> frozenset[Ending]:
        """Its own ending. For an Airflow map, those of the nodes in it, or only of `parts`."""
        found = [each for node, each in self.endings.items() if not parts or node in parts]
        return frozenset[Ending]().union(*found) or frozenset([Ending.of(self.state)])

    @property
    def failed_inside(self) -> bool:
        """Whether it is a map or loop in which an item or a pass failed."""
        return bool(self.progress and self.progress.failed)


class Frame(Struct, frozen=True, omit_defaults=True):
    """One instance of a scope: the run itself, an item of a map, or a pass of a loop."""

    open: int  # how many of its nodes have not yet ended and told their children
    items: tuple[Payload, ...] = ()
    failure: str | None = None  # the first
    attempts: int = 0  # the most that any of its nodes took
    state: TaskState = TaskState.RUNNING
    result: Payload | None = None
    is_replay: bool = False  # in a repair: its instances may keep their earlier results
    has_changed: bool = False  # in a replay: one of them did not


class Admission(Struct, frozen=True, omit_defaults=True):
    """How many runs a workflow or a backfill has active, and the bounds of its numbered queue."""

    limit: int | None = 1
    running: int = 0
    active: tuple[str, ...] = ()  # only as 0.1.0 stored it: see slots.admission_of
    head: int = 0
    tail: int = 0
    cancelled_because: str | None = None
    is_paused: bool = False
    pauses: int = 0  # how many there have been
    held_until: int = 0  # the runs before this number are known to be held
    ahead_until: int = 0  # the runs that a pause let pass are before this number
    key_arrivals: int = 0  # how many runs have joined the queues of its keys

    @property
    def has_room(self) -> bool:
        return self.limit is None or self.running < self.limit

    @property
    def queued(self) -> int:
        """At most so many, as there may be gaps."""
        return self.tail - self.head

    def holds(self, run: Run) -> bool:
        return self.is_paused and run.is_queued_by_trigger

    def lets_pass(self, run: Run) -> bool:
        """Whether the run goes ahead of those that a pause holds, even if the pause ends first."""
        return self.is_paused and not run.is_queued_by_trigger


class KeyQueue(Struct, frozen=True, omit_defaults=True):
    """The same for one key. It is stored only while the key has an active or a queued run."""

    limit: int = 1
    running: int = 0
    queued: int = 0  # between `head` and `tail`, where runs that have left are gaps
    head: int = 0
    tail: int = 0
    turn: int | None = None  # the number of its place in the workflow's queue
    held_until: int = 0
    held_in: int = 0  # the pause that `held_until` is about
    ahead_until: int = 0  # as in Admission

    @property
    def has_room(self) -> bool:
        return self.running < self.limit


class QueuedOfKey(Struct, frozen=True, array_like=True):
    run_id: str
    arrival: int  # its number among those of all the workflow's keys


class Resume(Struct, frozen=True):
    """The end of a workflow's last pause, and what was deployed then."""

    sent_at: float
    release: Release


class Slot(Struct, frozen=True, omit_defaults=True):
    """What an active run counts against, beside its workflow's or its backfill's limit."""

    run_id: str
    key_queue: str | None = None


RUNS = Table("run", Run)
INSTANCES = Table("task", Instance)
FRAMES = Table("frame", Frame)
ADMISSIONS = Table("admission", Admission)
RESUMES = Table("resume", Resume)  # by workflow
# run queue/number -> a run id, or a key queue whose turn it is. A pause or a discard leaves gaps
QUEUED = Table("queued", str)
KEY_QUEUES = Table("key-queue", KeyQueue)  # workflow/the key's digest
QUEUED_OF_KEY = Table("key-queued", QueuedOfKey)  # key queue/number
QUEUED_BY_KEY = Table("queued-by-key", int)  # workflow -> the length of all its key queues
HOT_KEYS = Table("hot-key", str)  # key queue -> the key, while the queue is long
SLOTS = Table("slot", Slot)  # run queue/overlap group/when it first started/run id
COALESCING = Table("coalescing", str)  # coalescing key -> the queued run that takes such requests
NEWEST_QUEUED = Table("newest-queued", tuple[str, ...])  # overlap group -> run ids
MERGED_EVENTS = Table("merged", Payload)  # run id/number
RUN_AT = Table("run-at", str)  # -> run id. See run_index.py
WATCHES = Table("watch", WatchRun)  # subject/waiter. See run_watchers.py
# subject -> how many watches it has, so that most runs need no scan. 0.1.0 stored True
WATCHED = Table[int]("watched", cast(type[int], int | bool))
WATCHED_BY_LABEL = Table("watched-by-label", bool)  # workflow
APPROVALS = Table("approval", Address)  # run id/display name
RUN_DAYS = Table("days", tuple[int, ...])  # workflow -> the days on which it has logical times
RUN_TIMES = Table("moments", tuple[datetime, ...])  # workflow/day
LAST_OF_KEY = Table("last-of-key", str)  # workflow/the key's digest -> run id
DEPENDENTS = Table("followers", frozenset[tuple[str, str]])  # run id -> tasks that wait for it
CACHE = Table("cache", CacheEntry)  # workflow/the digest of its code and node/key
CACHED_BY = Table("cached-by", str)  # run id/row of CACHE -> that row


def run_queue_of(request: RunRequest) -> str:
    """The queue that a run waits in: its workflow's, or its backfill's."""
    backfill = request.backfill
    if backfill and backfill.concurrency:
        return backfill_queue(request.workflow, backfill.id)
    return request.workflow


def backfill_queue(workflow: str, backfill: str) -> str:
    return f"{workflow}:{backfill}"


def digest(*labels: str | None) -> str:
    """Keys and partitions may be any text, so rows are stored under this instead."""
    return derive_id(*map(repr, labels))


def group_of(request: RunRequest) -> str:
    """Runs of a workflow overlap only if this is equal."""
    if request.key is None:
        return digest(request.partition)
    return digest(request.partition, request.key)


def group_name(request: RunRequest) -> str:
    """What the rows about the run's group are stored under."""
    return f"{request.workflow}/{group_of(request)}"


def key_name(request: RunRequest) -> str:
    """What the rows about the run's key are stored under."""
    return f"{request.workflow}/{digest(request.key)}"


def key_of(run_id: str, address: Address) -> str:
    return f"{run_id}/{address.label(address.node)}"


def time_key(workflow: str, logical_time: datetime) -> str:
    return f"{workflow}/{logical_time.timestamp():.6f}"
