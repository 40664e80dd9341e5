"""Requests to the services, their replies, and the audit trail."""

from datetime import datetime

from msgspec import Struct

from headrace_events import topics
from headrace_events.messages.base import Message, keyed_by
from headrace_events.messages.payloads import Payload
from headrace_events.messages.runs import Release
from headrace_model.states import RunState, TaskState


class Action(Message, frozen=True):
    """Who did what by hand."""

    topic = topics.ACTIONS
    record_key = keyed_by("verb")

    id: str
    time: datetime
    by: str
    verb: str
    subject: str
    workflow: str | None = None
    detail: str | None = None


class HistoryPruned(Message, frozen=True):
    """Runs that ended before this moment are gone, but for those that were still needed."""

    topic = topics.ACTIONS
    record_key = "prune"

    before: datetime
    kept: Payload
    by_retention: bool = False  # then the audit trail and replaced versions of that age go too


class VariableSet(Message, frozen=True):
    """A variable's value as JSON, or none if it was deleted."""

    topic = topics.VARIABLES
    record_key = keyed_by("name")

    name: str
    value: str | None = None


class TokenSet(Message, frozen=True):
    """A token for the console. Only its SHA-256 is kept, and none once it is revoked."""

    topic = topics.TOKENS
    record_key = keyed_by("name")

    name: str
    time: datetime
    by: str
    role: str
    project: str | None = None
    digest: str | None = None


class Grant(Struct, frozen=True):
    role: str
    project: str | None = None

    def __str__(self) -> str:
        return f"{self.role} of {self.project}" if self.project else self.role


class SessionSet(Message, frozen=True):
    """A person's session. Only its cookie's SHA-256 is kept, and none once it is ended."""

    topic = topics.TOKENS
    record_key = keyed_by("name")

    name: str  # the person and a number
    time: datetime
    person: str
    expires: datetime
    grants: tuple[Grant, ...]  # the first applies until the person chooses another
    rules: str  # a digest of the settings that gave them
    digest: str | None = None


class KeyUsed(Message, frozen=True):
    """A console claims an idempotency key, or with a status, has answered its request."""

    topic = topics.IDEMPOTENCY_KEYS
    record_key = keyed_by("key")

    key: str  # a digest, of the key and its caller
    request: str  # a digest too
    status: int | None = None
    answer: Payload | None = None


class Reply(Message, frozen=True):
    """A service's answer to a request: JSON, or why it changed nothing."""

    topic = topics.REPLIES
    record_key = keyed_by("request")

    request: str
    answer: Payload | None = None
    refusal: str | None = None


class _Request(Message, frozen=True):
    """A message that its service answers with a Reply."""

    record_key = keyed_by("workflow")

    request: str
    workflow: str
    by: str


Request = _Request  # a message whose name starts with _ has no schema of its own


class _PlannerRequest(_Request, frozen=True):
    topic = topics.RUN_REQUESTS


class _TriggerRequest(_Request, frozen=True):
    topic = topics.TRIGGER_INBOX


class TaskAddress(Struct, frozen=True):
    node: str
    indexes: tuple[int, ...]


class RepairRun(_PlannerRequest, frozen=True):
    """Go through an ended run again, keeping what is not to be redone.

    With no `tasks`, whatever failed is redone. With `mark`, the tasks end so without running,
    which also works on tasks that are under way.
    """

    run_id: str
    release: Release | None = None
    params: str = "{}"
    tasks: tuple[TaskAddress, ...] = ()
    downstream: bool = True
    mark: TaskState | None = None
    outlets: bool = True  # as for a RunRequest


class CancelByHand(_PlannerRequest, frozen=True):
    """A person's request to cancel a run."""

    run_id: str


class _BulkRequest(_PlannerRequest, frozen=True):
    run_ids: Payload  # a JSON list, in the order in which to act
    states: tuple[RunState, ...]  # a run that is no longer in one of them is left as it is
    filters: str  # how the runs were chosen, for the audit trail


class CancelRuns(_BulkRequest, frozen=True):
    """Cancel many runs of a workflow. None of its queued runs starts meanwhile."""


class RepairRuns(_BulkRequest, frozen=True):
    """Repair many runs of a workflow, on this release or else each on its own."""

    release: Release | None = None


class AnswerApproval(_PlannerRequest, frozen=True):
    """A person's yes or no. Only the first valid answer counts, and later ones are refused."""

    run_id: str
    task: str
    approved: bool
    comment: str | None = None
    choices: tuple[str, ...] = ()
    params: str = "{}"


class CancelBackfill(_PlannerRequest, frozen=True):
    """Cancel every run of a backfill that has not ended."""

    backfill: str
    others: tuple[str, ...] = ()  # workflows that are known to have active runs of it too


class AskBackfill(_PlannerRequest, frozen=True):
    """Which stages of this workflow's backfill have not ended?"""

    backfill: str


class DiscardQueued(_PlannerRequest, frozen=True):
    """Drop the queued runs that a trigger requested. The trigger service passes it on."""

    discarded: int = 0  # how many events the request has dropped so far


class PruneRuns(_PlannerRequest, frozen=True):
    """Forget this partition's runs that ended before a moment, but for a JSON list of ids.

    The answer lists the blobs that may be older than that moment and are still needed. So the
    list of ids has every run that stays and began before it.
    """

    before: datetime
    kept: Payload
    age: str | None = None  # with `runs`, for the audit trail
    runs: int = 0


class AskPlanner(_PlannerRequest, frozen=True):
    """Is this partition served?"""


class SetPaused(_TriggerRequest, frozen=True):
    """Hold a workflow's events, or deliver them again."""

    paused: bool


class DiscardEvents(_TriggerRequest, frozen=True):
    """Drop pending events by id, or with no ids all of them."""

    events: tuple[str, ...] = ()
    asset: str | None = None  # only its updates: an id is unique only within one asset


class AskTrigger(_TriggerRequest, frozen=True):
    """What do these workflows wait for? With none named: all of this partition's."""

    with_events: bool = False


class AskPending(_TriggerRequest, frozen=True):
    """Which events of this workflow are pending?"""


class AskParts(_TriggerRequest, frozen=True):
    """Which parts do this workflow's roll-ups have, for each of these partitions?"""

    partitions: tuple[str, ...]


class AskTriggerBlobs(_TriggerRequest, frozen=True):
    """Which blobs does this partition still need? Answered once its inputs are read up to now."""


class ForgetOld(_TriggerRequest, frozen=True):
    """Forget the ids, partitions and missing files that were last seen before a moment.

    The answer lists how far each workflow has read each topic.
    """

    before: datetime


class AskDispatcherBlobs(_Request, frozen=True):
    """Which blobs do the ready tasks of these runs refer to?"""

    topic = topics.TASK_READY

    run_ids: Payload  # a JSON list


class AskDispatcher(_Request, frozen=True):
    """Which runners are there, and why do this run's ready tasks wait?"""

    topic = topics.TASK_READY

    run_id: str | None = None


class AskHistory(_Request, frozen=True):
    """What does history say? Whoever keeps a copy answers, so it goes to no service's input."""

    topic = topics.REPLIES
    record_key = "history"

    question: str  # JSON
