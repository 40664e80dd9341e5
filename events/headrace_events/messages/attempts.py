"""The life of an attempt: planner to dispatcher to runner, and back."""

from datetime import datetime
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from headrace_events import topics
from headrace_events.messages.base import Message, keyed_by
from headrace_events.messages.payloads import Blob, Payload
from headrace_model.address import Address
from headrace_model.policy import Limit
from headrace_model.states import TaskState


class Attempt(Struct, frozen=True):
    """One dispatch of one task instance. Only its latest dispatch's events count."""

    workflow: str
    run_id: str
    node: str
    indexes: tuple[int, ...]
    dispatch: int

    @property
    def address(self) -> Address:
        return Address(self.node, self.indexes)

    @property
    def id(self) -> str:
        return f"{self.run_id}/{self.address.label(self.node)}/{self.dispatch}"


class Outcome(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    SKIPPED = "skipped"
    RESCHEDULED = "rescheduled"
    TIMED_OUT = "timed_out"
    CANCELLED = "cancelled"
    LOST = "lost"


class Result(Struct, frozen=True, omit_defaults=True):
    """How an attempt ended. `again_after` is the wait, in seconds, that the task asks for."""

    outcome: Outcome
    result: Payload | None = None
    values: Payload | None = None
    chosen: tuple[str, ...] | None = None
    emits: Payload | None = None
    error: str | None = None
    retryable: bool = True
    again_after: float | None = None

    @property
    def wait(self) -> Payload | None:
        """Airflow only: a ChildRun or an Approval to wait for, sent in place of a result."""
        return self.result if self.outcome is Outcome.RESCHEDULED else None


class _OfAttempt(Message, frozen=True):
    record_key = keyed_by("attempt.workflow")

    attempt: Attempt


class _OfRunner(Message, frozen=True):
    record_key = keyed_by("runner")

    runner: str


class Successor(Struct, frozen=True, omit_defaults=True):
    """A task that needs only the success of the one before it, whose result its work lacks."""

    node: str
    task: str
    work: str
    policy: str = "{}"


class TaskReady(_OfAttempt, frozen=True):
    """An attempt can start. Only the runner reads its `work` and `policy`."""

    topic = topics.TASK_READY

    task: str
    number: int
    bundle: Blob
    work: Payload
    queue: str
    priority: int = 0
    background: bool = False  # it runs only when no other task can
    limits: tuple[Limit, ...] = ()
    policy: str = "{}"  # its node's Policy, as JSON
    key: str | None = None  # its run's
    is_shared: bool = False  # it takes no slot
    successors: tuple[Successor, ...] = ()  # that its runner may go on to, in turn

    def attempt_of(self, successor: Successor) -> Attempt:
        return replace(self.attempt, node=successor.node, dispatch=1)

    @property
    def has_rate(self) -> bool:
        return any(limit.rate for limit in self.limits)


class TaskWithdrawn(_OfAttempt, frozen=True):
    """End this attempt, wherever it is. An AttemptEnded follows once it has."""

    topic = topics.TASK_READY


class Deferral(Struct, frozen=True):
    """An attempt that is waiting, and needs no slot until it has woken."""

    attempt_id: str
    number: int  # a runner numbers its deferrals in order
    has_woken: bool = False


class RunnerStatus(_OfRunner, frozen=True):
    """A runner's heartbeat. It holds its whole state, so a lost or repeated one does no harm.

    It claims the assignments numbered up to `received`. Each of those is over unless it is among
    `attempts`, `shared` or `returned`. A draining runner claims no more.
    """

    topic = topics.RUNNERS

    beat: int
    beat_seconds: float
    host: str
    slots: int
    queues: tuple[str, ...]
    inbox_offset: int
    received: int
    attempts: tuple[str, ...]
    draining: bool
    waits: tuple[Deferral, ...] = ()  # of some of its `attempts`
    loading: tuple[int, ...] = ()  # assignments with a rate whose code has not started, by number
    gone: tuple[str, ...] = ()  # runners that it knows to be dead, with all their tasks' processes
    returned: tuple[int, ...] = ()  # assignments that it will never begin, by their numbers
    ahead: int = 0  # how many it wants beyond its slots, as it is getting through them quickly
    successors: tuple[str, ...] = ()  # that it has gone on to, from some of its `attempts`
    # The assignments that take no slot. If they are many, most statuses do not list them.
    shared: tuple[int, ...] | None = ()
    finished: tuple[int, ...] = ()  # shared ones whose ends are in this report


class RunnerWrittenOff(Message, frozen=True):
    """The dispatcher gives up on a silent runner. A claim that follows this in the log is void."""

    topic = topics.RUNNERS

    runner: str
    beat: int  # the last that was heard

    @property
    def record_key(self) -> str:
        """Not a heartbeat's key, so that the runner can find it without decoding those."""
        return f"{self.runner}/written-off"


class HeartbeatProbe(_OfRunner, frozen=True):
    """The dispatcher's check that a silent runner could have written its heartbeat."""

    topic = topics.RUNNERS


class _ToRunner(_OfRunner, frozen=True):
    topic = topics.TASK_ASSIGNED


class TaskAssigned(_ToRunner, frozen=True):
    """Reserves an attempt for a runner process, which must claim it before it begins."""

    sequence: int
    ready: TaskReady
    since: int = 0  # a write-off that voids it is at this offset of `runners`, or a later one


class AttemptRevoked(_ToRunner, frozen=True):
    """Kill this attempt, or do not begin it."""

    attempt_id: str
    is_withdrawn: bool = False  # if not, it was declared lost, and may be running elsewhere


class SharedRevoked(_ToRunner, frozen=True):
    """Kill the shared attempts of these assignments, which were declared lost."""

    sequences: tuple[int, ...]


class SlotGiven(_ToRunner, frozen=True):
    """A deferred attempt that has woken may resume."""

    attempt_id: str


class RollCall(_ToRunner, frozen=True):
    """A dispatcher that has just caught up asks for a heartbeat now."""


class ValuesGiven(_ToRunner, frozen=True):
    """The answer to ValuesWanted or AttemptAsks."""

    request: str
    state: TaskState
    values: Payload | None = None
    error: str | None = None


class _TaskEvent(_OfAttempt, frozen=True):
    topic = topics.TASK_EVENTS


class AttemptStarted(_TaskEvent, frozen=True):
    """A runner has begun the attempt."""

    time: datetime
    runner: str


class Start(Struct, frozen=True):
    time: datetime
    runner: str


class AttemptEnded(_TaskEvent, frozen=True):
    """The attempt is over, and none of its processes is left."""

    time: datetime
    result: Result
    start: Start | None = None  # of a short attempt, in place of an AttemptStarted
    goes_on: bool = False  # the runner claims its successor


class SuccessorReturned(_TaskEvent, frozen=True):
    """The runner will never begin the last successor that it claimed after this attempt."""


class ValuesWanted(_TaskEvent, frozen=True):
    """A running task asks for the values that an earlier one set."""

    runner: str
    request: str
    task: str


class AttemptAsks(_TaskEvent, frozen=True):
    """A running task's `TaskQuery`, for the planner of the workflow that it is `about`."""

    record_key = keyed_by("about")

    runner: str
    request: str
    about: str
    enquiry: Payload
