"""What other programs write and read."""

from datetime import datetime

from headrace_events import topics
from headrace_events.messages.base import Message, keyed_by
from headrace_events.messages.cause import Cause
from headrace_events.messages.payloads import Blob
from headrace_model.states import RunState, TaskState

# The states of alerts that are about the installation. Their workflow is "".
PARTITION_STOPPED = "partition_stopped"
CLOCK_JUMPED = "clock_jumped"
ALERT_STATES = (
    *("late", "slow", "stale", "fresh", "trigger_error", "trigger_ok", "records_lost"),
    *(PARTITION_STOPPED, CLOCK_JUMPED),
)


class AssetUpdate(Message, frozen=True):
    """An asset has new data."""

    topic = topics.ASSET_UPDATES
    record_key = keyed_by("asset")
    json_fields = ("data",)

    asset: str
    id: str | None = None
    partition: str | None = None
    data: str | None = None
    run_id: str | None = None
    cause: Cause | None = None  # in a header, as other programs know the schema without it


class RunStatus(Message, frozen=True):
    """A run changed state. One run's events are in order."""

    topic = topics.RUN_STATUS
    record_key = keyed_by("workflow")
    json_fields = ("params", "events")

    id: str
    time: datetime
    workflow: str
    run_id: str
    state: RunState
    version: str
    logical_time: datetime
    params: str = "{}"
    partition: str | None = None
    events: str | None = None
    events_blob: Blob | None = None
    reason: str | None = None
    parent_run_id: str | None = None
    repairs: int = 0
    backfill: str | None = None
    triggers_others: bool = True
    key: str | None = None
    timezone: str | None = None
    period: str | None = None
    dated_by: tuple[str, ...] = ()


class TaskStatus(Message, frozen=True):
    """A task changed state. One run's events are in order."""

    topic = topics.TASK_STATUS
    record_key = keyed_by("workflow")
    json_fields = ("result", "values")

    id: str
    time: datetime
    workflow: str
    run_id: str
    task: str
    state: TaskState
    node: str
    indexes: tuple[int, ...]
    version: str
    attempts: int = 0
    repairs: int = 0
    within: tuple[str, ...] = ()
    starts_over: bool = False
    retry_at: datetime | None = None
    result: str | None = None
    result_blob: Blob | None = None
    values: str | None = None
    values_blob: Blob | None = None
    error: str | None = None
    reason: str | None = None
    emitted: tuple[str, ...] = ()


class Alert(Message, frozen=True):
    """Something about a workflow needs attention, whether or not it has a run."""

    topic = topics.ALERTS
    record_key = keyed_by("workflow")

    id: str
    time: datetime
    workflow: str
    state: str  # one of ALERT_STATES
    reason: str
    run_id: str | None = None
    triggers: tuple[str, ...] = ()  # those that are missing, or that it is about
    task: str | None = None
    node: str | None = None


class TaskLog(Message, frozen=True):
    """A piece of what an attempt wrote to stdout and stderr."""

    topic = topics.TASK_LOGS
    record_key = keyed_by("run_id")

    time: datetime
    workflow: str
    run_id: str
    task: str
    attempt: int
    position: int
    text: str


class DeadLetter(Message, frozen=True):
    """A record that a service could not act on, and why."""

    topic = topics.DEAD_LETTERS
    record_key = keyed_by("service")

    id: str
    time: datetime
    service: str
    reason: str
    source_topic: str | None = None
    source_partition: int | None = None
    source_offset: int | None = None
    value: bytes | None = None
    value_blob: Blob | None = None
