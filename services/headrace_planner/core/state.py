"""What the planner stores. Rows are per task instance, so a step's cost is not the run's size."""

from collections.abc import Collection
from datetime import datetime

from msgspec import Struct

from headrace_events.messages.payloads import Payload
from headrace_events.messages.runs import RunRequest, WatchRun
from headrace_events.processor.step import Table
from headrace_model.address import Address
from headrace_model.joins import Ending
from headrace_model.spec import ChildRun
from headrace_model.states import RunState, TaskState

# Fields whose stored name differs from their name here.
_STORED_AS = {
    "outcome": "ruling",
    "merged_ticks": "also_at",
    "repair_plan": "redo",
    "join_state": "tally",
    "is_in_flight": "is_out",
    "has_give_up_timer": "is_timed",
    "awaits_previous_run": "awaits_past",
    "progress_to_resume": "to_take_up",
    "status_count": "shown",
    "child_run_end": "child_ended",
}


class RunOutcome(Struct, frozen=True):
    """How a run is to end, once its tasks and callbacks have."""

    state: RunState
    reason: str | None = None
    stops_tasks_as: TaskState | None = None


class RepairPlan(Struct, frozen=True, omit_defaults=True):
    """What the current repair is to do again. With no `tasks`: whatever did not end well."""

    tasks: frozenset[Address] = frozenset()
    downstream: bool = True
    mark: TaskState | None = None
    had_succeeded: bool = False


class Run(Struct, frozen=True, omit_defaults=True, rename=_STORED_AS):
    request: RunRequest
    state: RunState = RunState.QUEUED
    outcome: RunOutcome | None = None
    tasks_done: bool = False
    callbacks: int = 0  # under way
    merged: int = 0  # later requests that were coalesced into it
    merged_bytes: int = 0
    merged_ticks: tuple[datetime, ...] = ()  # the earlier ticks that it then stands for
    merged_into: str | None = None
    is_replaced: bool = False
    generation: int = 0  # how often it has been repaired
    repair_plan: RepairPlan = RepairPlan()
    started_at: datetime | None = None
    ended_at: datetime | None = None

    @property
    def moments(self) -> list[str]:
        """Its keys among logical times."""
        times = (*self.merged_ticks, self.request.logical_time)
        return [time_key(self.request.workflow, time) for time in times]


class JoinState(Struct, frozen=True, omit_defaults=True):
    """What a pending node has heard from those before it."""

    seen: frozenset[Ending] = frozenset()
    named: frozenset[tuple[str, Ending]] = frozenset()
    parents: int = 0
    awaited: int = 0
    links: int = 0
    is_stale: bool = False  # in a repair: something before it was done again


class Progress(Struct, frozen=True, omit_defaults=True):
    """How far a map is through its items, or a loop through its passes."""

    size: int
    started: int = 0
    open: int = 0
    failed: int = 0
    reusable: int = 0  # in a repair: how many of its first frames may be taken up again


class Instance(Struct, frozen=True, omit_defaults=True, rename=_STORED_AS):
    """One node at one address. A node that nothing has happened to has no row."""

    state: TaskState = TaskState.PENDING
    join_state: JoinState = JoinState()
    dispatches: int = 0  # fences stale events
    attempts: int = 0  # counts against retries; a sensor's further polls do not
    is_in_flight: bool = False  # the latest dispatch is not answered yet
    is_polling: bool = False
    withdrawn_as: TaskState | None = None
    progress: Progress | None = None
    result: Payload | None = None
    values: Payload | None = None
    chosen: tuple[str, ...] | None = None
    error: str | None = None
    has_give_up_timer: bool = False
    is_overdue: bool = False
    awaits_previous_run: bool = False
    progress_to_resume: Progress | None = None  # once it has stopped waiting for that
    generation: int = 0
    attempts_before: int = 0  # in earlier generations; each repair has its retries anew
    earlier: "Instance | None" = None  # how it ended then, until this generation decides on it
    is_kept: bool = False
    endings: dict[str, frozenset[Ending]] = {}  # of a map that counts singly, by node in it
    notes: Payload | None = None
    is_idle: bool = False  # its task only waits, so a dispatch that is lost is sent again
    status_count: int = 0  # how often its task has said that it waits, or goes on
    child: ChildRun | None = None  # that its task has asked for, and waits for
    child_run_end: tuple[TaskState, str, str | None] | None = None
    started_at: datetime | None = None  # kept only where the wait for a retry counts from it

    def endings_of(self, parts: Collection[str] = ()) -> frozenset[Ending]:
        """Those of its instances, or of these nodes' alone, if they count singly. Else its own."""
        found = [each for node, each in self.endings.items() if not parts or node in parts]
        return frozenset[Ending]().union(*found) or frozenset([Ending.of(self.state)])

    @property
    def failed_inside(self) -> bool:
        """Whether it is a map or loop that failed by one of its instances."""
        return bool(self.progress and self.progress.failed)


class Frame(Struct, frozen=True, omit_defaults=True):
    """One instance of a scope: the run itself, an item of a map, or a pass of a loop."""

    open: int  # nodes whose end has not yet reached all their children
    items: tuple[Payload, ...] = ()
    failure: str | None = None
    attempts: int = 0
    state: TaskState = TaskState.RUNNING
    result: Payload | None = None
    is_replay: bool = False  # in a repair: its instances may keep their earlier ends
    has_changed: bool = False


class Admission(Struct, frozen=True, omit_defaults=True):
    """The active runs of a workflow or a backfill, and the bounds of its numbered queue."""

    limit: int = 1
    active: tuple[str, ...] = ()
    head: int = 0
    tail: int = 0
    cancelled_because: str | None = None


RUNS = Table("run", Run)
INSTANCES = Table("task", Instance)
FRAMES = Table("frame", Frame)
ADMISSIONS = Table("admission", Admission)
QUEUED = Table("queued", str)  # line/number -> run id
COALESCING = Table("coalescing", str)  # workflow/likeness -> the run id that takes such requests
MERGED_EVENTS = Table("merged", Payload)  # run id/number
RUN_AT = Table("run-at", str)  # workflow/logical time -> run id
WATCHES = Table("watch", WatchRun)  # workflow/logical time/waiter
WATCHED = Table("watched", bool)  # workflow/logical time, so that most runs need no scan
APPROVALS = Table("approval", Address)  # run id/display name
DAYS = Table("days", tuple[int, ...])  # workflow -> the days on which it has logical times
MOMENTS = Table("moments", tuple[datetime, ...])  # workflow/day
FOLLOWERS = Table("followers", frozenset[tuple[str, str]])  # run id -> later runs' waiting tasks


def run_queue_of(request: RunRequest) -> str:
    """Where a run waits its turn: with its workflow's runs, or with its backfill's."""
    backfill = request.backfill
    return (
        f"{request.workflow}:{backfill.id}"
        if backfill and backfill.concurrency
        else request.workflow
    )


def key_of(run_id: str, address: Address) -> str:
    return f"{run_id}/{address.label(address.node)}"


def time_key(workflow: str, logical_time: datetime) -> str:
    return f"{workflow}/{logical_time.timestamp():.6f}"
