"""What the client returns, and `--json` prints."""

from datetime import datetime, timedelta
from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType

from headrace_events.messages.replies import RunnerState, TopicLag, TriggerState
from headrace_events.messages.reports import StoredReport
from headrace_events.messages.work import Event
from headrace_model.spec import Approval
from headrace_model.states import RunState, TaskState


class AttemptDocument(Struct):
    attempt: int
    version: str
    state: TaskState
    error: str | None


class WaitingApproval(Struct):
    task: str
    approval: Approval


class Report(Struct, omit_defaults=True):
    """A table's content is JSON, with its `columns`, `rows` and `total_rows`."""

    title: str
    media_type: str
    size: int
    content: bytes = b""  # left out where it is only listed

    @classmethod
    def of(cls, stored: StoredReport, content: bytes = b"") -> "Report":
        return cls(stored.title, stored.media_type, stored.blob.size, content)


class TaskDocument(Struct):
    state: TaskState
    attempts: int = 0
    result: Any = None
    values: dict[str, Any] = {}
    error: str | None = None
    reason: str | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    history: list[AttemptDocument] = []
    reports: list[Report] = []
    # Of a map or loop: every instance inside it, by display name.
    items: "dict[str, TaskDocument] | UnsetType" = UNSET
    # Only of a large result that was not fetched, so that its size is not taken for its value.
    result_bytes: int | UnsetType = UNSET


class RunSummary(Struct):
    id: str
    workflow: str
    state: RunState
    params: dict[str, Any]
    logical_time: datetime
    partition: str | None
    events: list[Event]
    reason: str | None
    version: str
    parent_run_id: str | None
    requested_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    repairs: int = 0
    backfill: str | None = None
    commit: str | None = None
    key: str | None = None
    idle_seconds: float = 0  # between its ends and the starts of its repairs

    @property
    def timed_from(self) -> datetime | None:
        """The start from which to measure how long it took. None while it is queued."""
        if self.started_at is None or self.state is RunState.QUEUED:
            return None
        return self.started_at + timedelta(seconds=self.idle_seconds)


class RunDocument(RunSummary):
    tasks: dict[str, TaskDocument] = {}


class Status(Struct, omit_defaults=True):
    """A run changed state, or a task did, or an alert was raised."""

    id: str
    time: datetime
    workflow: str
    run_id: str | None
    state: str
    reason: str | None = None
    task: str | None = None
    error: str | None = None
    logical_time: datetime | None = None
    partition: str | None = None
    triggers: tuple[str, ...] = ()
    backfill: str | None = None
    key: str | None = None


class LogLine(Struct):
    time: datetime
    task: str
    attempt: int
    text: str


class WorkflowDocument(Struct):
    name: str
    project: str
    version: str
    commit: str | None
    tags: tuple[str, ...]
    trigger: str | None
    latest_run: RunSummary | None
    live: TriggerState | None  # None if the trigger service does not answer


class AssetDocument(Struct):
    name: str
    updates: int
    updated_at: datetime | None
    partition: str | None
    updated_by: list[str]
    starts: list[str]
    period: str | None = None
    timezone: str | None = None
    max_age: float | None = None  # in seconds
    stale: bool = False  # it has had no update for `max_age`


PartitionState = Literal["present", "missing", "stale", "failed"]


class PartitionDocument(Struct):
    """It is stale if an input has changed since, and failed if the last run for it has."""

    partition: str
    state: PartitionState
    start: datetime | None  # of its period
    end: datetime | None
    updated_at: datetime | None  # unless that update has been pruned
    run_id: str | None  # the run that failed, or else the one that updated it


class Backlog(Struct):
    """A workflow's queued runs."""

    workflow: str
    runs: int
    since: datetime  # when the oldest was queued
    ticks: int  # how many of the runs its schedule asked for
    is_falling_behind: bool


class Storage(Struct):
    """The sizes are those of an embedded bus's folder and disk, and unknown on Kafka."""

    records: int  # in the topics that only pruning shortens
    used_bytes: int | None = None
    free_bytes: int | None = None
    disk_bytes: int | None = None


class Health(Struct):
    services: dict[str, bool]
    runners: list[RunnerState]
    waiting: dict[str, int]
    problems: list[str]
    backlogs: list[Backlog] = []
    topics: list[TopicLag] = []  # the largest lag first
    storage: Storage | None = None
    # For each workflow, how many of the runs requested in the last 24 hours are failed. Most first.
    failed: dict[str, int] = {}
    paused: dict[str, str] = {}  # each paused workflow, and who paused it
