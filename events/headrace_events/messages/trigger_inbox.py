"""The trigger service's input, on trigger-inbox."""

from datetime import datetime

from msgspec import Struct

from headrace_events import topics
from headrace_events.messages.base import Message, keyed_by
from headrace_events.messages.public import AssetUpdate
from headrace_events.messages.runs import Backfill, Waiter


class AssetArrived(Message, frozen=True):
    """An update, checked and keyed by its asset. Outside producers key theirs as they like."""

    topic = topics.TRIGGER_INBOX
    record_key = keyed_by("update.asset")

    update: AssetUpdate
    time: datetime
    source_partition: int
    source_offset: int
    rewound_at: datetime | None = None  # when that partition was last found to have lost records


class _ToWorkflow(Message, frozen=True):
    topic = topics.TRIGGER_INBOX
    record_key = keyed_by("workflow")

    workflow: str


class EventRouted(_ToWorkflow, frozen=True):
    """An asset update or a run's end, as JSON, on its way to one workflow that waits for it."""

    source: str
    event: str


class EventRetried(_ToWorkflow, frozen=True):
    """An event, as JSON, on which this workflow's rule failed. A dead letter holds it."""

    source: str
    event: str


class WebhookReceived(_ToWorkflow, frozen=True):
    """The event of a genuine request, as JSON, for one workflow. It may be a redelivery."""

    source: str
    event: str


class RecordRetried(_ToWorkflow, frozen=True):
    """A record of a topic that this workflow could not read. A dead letter holds it."""

    source: str
    partition: int
    offset: int
    time: float
    key: bytes | None
    value: bytes | None
    headers: bytes  # a MessagePack list of names and values


class SettledFile(Struct, frozen=True):
    path: str
    size: int
    modified_ns: int
    revision: str = ""  # changes with any write, even one that keeps the size and the time
    digest: str | None = None  # of the content, where it can be had


class FilesSettled(_ToWorkflow, frozen=True):
    """Complete files that a watcher found. They may have been reported before."""

    source: str
    files: tuple[SettledFile, ...]
    continues: bool = False  # the next message has more files for the same run


class TableAdvanced(_ToWorkflow, frozen=True):
    """The cursor of any polled source has moved on from `previous`. The name is its schema's."""

    source: str
    previous: str | None
    position: str
    data: str | None = None  # JSON: a list of the data and the partition of each event


class SourceChecked(_ToWorkflow, frozen=True):
    """A watcher cannot read its source, or now can."""

    source: str
    error: str | None = None


class StartChild(_ToWorkflow, frozen=True):
    """A task asks for a run of whichever version of this workflow is deployed."""

    run_id: str
    parent: Waiter
    parent_waits: bool
    waiting_workflows: tuple[str, ...]
    params: str
    logical_time: datetime
    partition: str | None = None
    backfill: Backfill | None = None
    key: str | None = None
    timezone: str | None = None  # this and those below are the parent's
    period: str | None = None
    dated_by: tuple[str, ...] = ()
    outlets: bool = True


class StopChild(_ToWorkflow, frozen=True):
    """Cancel a child run. It takes the path that StartChild took, so it cannot overtake it."""

    run_id: str
    reason: str


class FindPartner(_ToWorkflow, frozen=True):
    """A task asks to wait for this workflow, if it is deployed, or withdraws that."""

    logical_time: datetime
    waiter: Waiter
    task: str | None = None
    withdraw: bool = False
    key: str | None = None  # this and the partition are those of the run that waits
    partition: str | None = None


class CatchUp(_ToWorkflow, frozen=True):
    """The planner asks to be told once every event of a source that came by `until` is sent."""

    source: str
    until: datetime
    # The record keys of the partitions that events pass through, and that it has yet to follow.
    route: tuple[str, ...] | None = None

    @property
    def record_key(self) -> str:
        return self.route[0] if self.route else self.workflow


class SourceCaughtUp(_ToWorkflow, frozen=True):
    """A watcher has reported every event that came by `until`."""

    source: str
    until: datetime
