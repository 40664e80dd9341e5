"""What the planner is asked, nearly all on run-requests."""

from datetime import datetime

from msgspec import Struct

from headrace_events import topics
from headrace_events.messages.base import Message, keyed_by
from headrace_events.messages.payloads import Blob, Payload
from headrace_model.states import TaskState


class Release(Struct, frozen=True):
    """One version of a workflow: its graph and its code."""

    version: str
    spec: Payload
    bundle: Blob


class Waiter(Struct, frozen=True):
    """A task that waits on another run."""

    workflow: str
    run_id: str
    node: str
    indexes: tuple[int, ...]
    dispatch: int


class Backfill(Struct, frozen=True):
    """What the runs of one backfill share. Their child runs have it too, with no `concurrency`."""

    id: str
    outlets: bool
    concurrency: int | None = None
    is_dependant: bool = False  # an event of the backfill started the run


class ByHand(Struct, frozen=True):
    """Who asked for a run, for the audit trail. Of a backfill's runs only the first has it."""

    by: str
    detail: str | None = None


class _ToPlanner(Message, frozen=True):
    topic = topics.RUN_REQUESTS
    record_key = keyed_by("workflow")

    workflow: str


class RunRequest(_ToPlanner, frozen=True):
    """Start a run. It carries its release, so the planner needs no view of deployments."""

    run_id: str
    release: Release
    logical_time: datetime
    events: Payload
    params: str = "{}"
    partition: str | None = None
    skip_because: str | None = None
    parent: Waiter | None = None
    parent_waits: bool = False
    waiting_workflows: tuple[str, ...] = ()
    backfill: Backfill | None = None
    by_hand: ByHand | None = None
    key: str | None = None  # whom or what the run is about
    timezone: str | None = None  # of its dates. By default, the workflow's
    period: str | None = None  # the kind of period that `partition` names, if the run is for one
    assets: str | None = None  # as JSON, the declarations that held when it was requested
    dated_by: tuple[str, ...] = ()  # the workflows whose runs passed its logical time on to it
    outlets: bool = True  # if not, it updates no asset, and its end starts no run

    @property
    def is_triggered(self) -> bool:
        """Whether a trigger asked for it, and not a person, a backfill or another run."""
        return self.has_events and not (self.by_hand or self.parent or self.backfill)

    @property
    def has_events(self) -> bool:
        """False for a run started by hand with no files, or by a backfill with no schedule."""
        return self.events.json != "[]"


class CancelRun(_ToPlanner, frozen=True):
    """Stop a run, its processes and the child runs that it waits for."""

    run_id: str
    reason: str


class WatchRun(_ToPlanner, frozen=True):
    """Answer the waiter when the matching run of this workflow, or one task of it, ends."""

    logical_time: datetime
    waiter: Waiter
    task: str | None = None
    release: Release | None = None
    withdraw: bool = False
    key: str | None = None  # this and the partition are those of the run that waits
    partition: str | None = None


class WorkflowRemoved(_ToPlanner, frozen=True):
    """No further run will come, so whoever waits for one must be told."""


class PauseChanged(_ToPlanner, frozen=True):
    """Hold the queued runs that a trigger requested, or release them."""

    topic = topics.TASK_EVENTS  # so that it does not wait behind a flood of run requests

    paused: bool
    release: Release | None = None  # at a resume: what the runs that were held are to run


class WaitAnswered(_ToPlanner, frozen=True):
    """What a waiting task waited for has happened, or never will."""

    waiter: Waiter
    state: TaskState
    detail: str
    other_run_id: str | None = None


class EventsRead(_ToPlanner, frozen=True):
    """Events of a source that the workflow's runs may wait for, or be cancelled by."""

    source: str
    events: Payload
    lookback: float  # the workflow's longest, in seconds


class CaughtUp(_ToPlanner, frozen=True):
    """Every event of the source that came by `until` is ahead of this message."""

    source: str
    until: datetime


class SourceDropped(_ToPlanner, frozen=True):
    """The source is no longer read for this workflow, so whoever waits on it must be told."""

    source: str


class ApprovalGiven(_ToPlanner, frozen=True):
    """A yes or no that gets no reply, as 0.1.0 stored it. See AnswerApproval."""

    run_id: str
    task: str
    approved: bool
    by: str
    comment: str | None = None
