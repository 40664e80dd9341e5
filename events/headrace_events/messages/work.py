"""The JSON documents that messages carry as payloads."""

from datetime import UTC, datetime
from typing import Any

from msgspec import Struct, field

from headrace_events.messages.cause import Cause
from headrace_events.messages.payloads import Payload
from headrace_model.approvals import Answer
from headrace_model.bindings import ALL_VALUES
from headrace_model.errors import BadValue, suggest
from headrace_model.names import derive_id
from headrace_model.params import ParamType
from headrace_model.periods import Calendar
from headrace_model.states import TaskState
from headrace_model.triggers import Clock
from headrace_model.values import without_notes


class Event(Struct, frozen=True, omit_defaults=True):
    """Something that started a run: a file, an asset update, a tick, and so on."""

    id: str
    kind: str
    name: str
    data: Any
    time: datetime
    partition: str | None = None
    run_id: str | None = None  # the run that caused it
    context: bool = False  # another run consumed it, and this one only cites it
    key: str | None = None  # what `.key_by` gave
    record_key: Any = None  # of a topic's record
    headers: dict[str, Any] = {}  # of a topic's record or a webhook's request
    # A partition of its source and a place in it, which order two events that have the same time.
    position: tuple[int, int] | None = None
    cause: Cause | None = None  # the dates of the run that caused it
    received_at: datetime | None = None  # of an event from outside, whose `time` is its producer's
    routed_at: datetime | None = None  # tells which of the updates and ends of runs came last


def file_event(workflow: str, path: str, size: int, modified_ns: int, now: datetime) -> Event:
    data = {"size": size, "modified": datetime.fromtimestamp(modified_ns / 1e9, UTC).isoformat()}
    return Event(derive_id(workflow, path, size, modified_ns, now), "file", path, data, now)


class RunFacts(Struct, frozen=True, omit_defaults=True):
    """What is the same for all tasks of a run."""

    params: str  # a JSON object
    param_types: dict[str, ParamType]
    logical_time: datetime
    partition: str | None
    timezone: str
    clocks: tuple[Clock, ...]
    events: Payload
    key: str | None = None
    period: str | None = None  # the kind of period that the partition names, if the run is for one
    calendars: dict[str, Calendar] = {}  # of the assets that the workflow follows or updates


class Upstream(Struct, frozen=True, omit_defaults=True):
    """What a task may read of an earlier one. `error` says why its result cannot be had."""

    state: TaskState
    result: Payload | None = None
    values: Payload | None = None
    error: str | None = None

    def value_in(self, values: dict[str, Any] | None, task: str, key: str) -> Any:
        """One of the decoded `values`: None if the task did not succeed, as for its result."""
        if self.state is not TaskState.SUCCESS:  # only a Databricks task keeps any if it fails
            is_kept = self.state is TaskState.FAILED and key == ALL_VALUES
            return (without_notes(values) or None) if is_kept else None
        if key == ALL_VALUES:
            return without_notes(values)
        if not values or key not in values:
            hint = suggest(key, without_notes(values))
            raise BadValue(f"The task {task!r} set no value {key!r}. {hint}")
        return values[key]


class AttemptHistory(Struct, frozen=True, omit_defaults=True):
    """What a task that queries the planner or keeps notes is told of its attempts and its run."""

    last_attempt: int  # the number of the last attempt that its retries allow
    repairs: int
    run_started_at: datetime | None
    is_backfill: bool = False
    notes: Payload | None = None
    child: tuple[TaskState, str, str | None] | None = None  # how it ended, in words, and its id
    answer: Answer | None = None  # to the approval that it last asked for, if one came in time
    timeout: float | None = None  # of an attempt, in seconds


class Checkpoint(Struct, frozen=True):
    """Takes an attempt out of its worker: into a deferral, and out of it again once it has woken.

    Each time the kind is executed again, and is given `state`, which never reaches the bus.
    """

    state: bytes
    can_move: bool = False  # the task's notes are enough for another runner to continue from
    seconds: float | None = None  # the deferral's own timeout
    secrets: tuple[str, ...] = ()  # those that may be in the state


class Work(Struct, frozen=True, omit_defaults=True):
    """All that a worker needs for one attempt, beside the code."""

    task: Payload  # a Task
    facts: Payload  # the RunFacts
    upstream: dict[str, Upstream] = {}
    items: dict[str, tuple[Payload, ...]] = {}
    previous: Payload | None = None  # the result of the innermost loop's last pass
    error: str | None = None  # for a callback, what went wrong
    history: AttemptHistory | None = field(default=None, name="standing")
    preload: str | None = None
    is_cached: bool = False
