"""What a running task can ask of the planner, and the replies, as JSON.

Any task that keeps notes can send SaveNotes, and one with `cache` those about the cache. Only
Airflow's send the others.
"""

from datetime import datetime
from typing import Any, TypeAlias

from msgspec import Struct, field

from headrace_events.messages.payloads import Payload
from headrace_model.states import RunState, TaskState


class _TaskQuery(Struct, frozen=True, omit_defaults=True):
    pass


class SaveNotes(_TaskQuery, frozen=True, tag="KeepNotes"):
    """Store these, before replying, for the task's later polls, retries and repairs."""

    notes: Any
    is_idle: bool = False  # until its next notes it only waits, so a lost runner costs no attempt
    # The state and reason to publish, as a deferral begins or ends.
    status: tuple[TaskState, str] | None = field(default=None, name="shows")


class GetOutputs(_TaskQuery, frozen=True, tag="AboutOutputs"):
    """What the instances of a task of its own run have produced so far: a list of `Outputs`."""

    task: str
    index: int | None = None


class GetRun(_TaskQuery, frozen=True, tag="AboutRun"):
    """A `RunView` or null: of the run with this id, or else the latest with this logical time."""

    workflow: str
    run_id: str | None = None
    logical_time: datetime | None = None
    tasks: tuple[str, ...] | None = ()  # None is all of them


class GetPreviousRun(_TaskQuery, frozen=True, tag="AboutEarlierRun"):
    """A `RunView` or null: of its workflow's last run before its own, in this state or any."""

    state: RunState | None = None


Read: TypeAlias = tuple[str, ...]  # a name in a task's context, and any arguments


class FindCached(_TaskQuery, frozen=True, tag=True):
    """A `CacheEntry` or null: of this task and code, and recent enough."""

    key: str


class UseCached(_TaskQuery, frozen=True, tag=True):
    """The attempt is about to end with the result that this run made."""

    run_id: str


class KeepInCache(_TaskQuery, frozen=True, tag=True):
    """If the attempt succeeds, keep its result under both keys."""

    call: str  # the digest of its arguments and their files
    key: str  # the digest of that, and of what its `reads` gave
    reads: tuple[Read, ...] = ()
    files: dict[str, str] = {}  # the versions of the others that it was given, or has named


TaskQuery: TypeAlias = (
    SaveNotes | GetOutputs | GetRun | GetPreviousRun | FindCached | UseCached | KeepInCache
)


class CacheEntry(Struct, frozen=True, omit_defaults=True):
    facts: KeepInCache
    run_id: str
    time: datetime
    result: Payload | None = None
    values: Payload | None = None
    emits: Payload | None = None
    is_bypassed: bool = False  # by a rerun


class Outputs(Struct, frozen=True, omit_defaults=True):
    index: int | None
    state: TaskState
    attempts: int
    result: Payload | None = None
    values: Payload | None = None
    notes: Payload | None = None


class RunView(Struct, frozen=True, omit_defaults=True):
    run_id: str
    state: RunState
    logical_time: datetime
    started_at: datetime | None
    ended_at: datetime | None
    causes: tuple[str, ...]  # the kinds of its events
    tasks: dict[str, list[tuple[int | None, TaskState]]] = {}  # each instance's index and state
