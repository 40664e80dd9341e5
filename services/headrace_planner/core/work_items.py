"""What the planner tells itself to do next, at once or by a timer.

One event can cause unbounded work, such as expanding a huge map. So the work is cut into items,
and those that do not fit in a step are stored as timers, which lets other runs go on meanwhile.
A timer is stored under its `tag`, so a class can be renamed but its tag cannot.
"""

from typing import TypeAlias

from msgspec import Struct, field

from headrace_events.messages.operations import DiscardQueued, PruneRuns
from headrace_model.address import Address


class WorkItem(Struct, frozen=True, omit_defaults=True):
    run_id: str
    address: Address
    cursor: int = 0  # where to continue, if an earlier step was full


class EnterFrame(WorkItem, frozen=True, tag="Enter"):
    """Start those nodes of a frame that wait for nothing."""


class Propagate(WorkItem, frozen=True, tag="Propagate"):
    """Tell the nodes after an instance that it has ended."""


class ExpandMap(WorkItem, frozen=True, tag="Expand"):
    """Open a map's next item, or end the map."""


class StopFrame(WorkItem, frozen=True, tag="StopFrame"):
    """Withdraw whatever is under way in a frame."""


class StopItems(WorkItem, frozen=True, tag="StopItems"):
    """Stop the open frames of a map or loop."""


class Dispatch(WorkItem, frozen=True, tag="Dispatch"):
    """Begin an instance's next attempt or poll."""


class EndSleep(WorkItem, frozen=True, tag="Wake"):
    """A sleep is over."""


class GiveUp(WorkItem, frozen=True, tag="GiveUp"):
    """A sensor or wait has run out of time."""


class TimeOutRun(WorkItem, frozen=True, tag="TimeOutRun"):
    """A run has reached its `timeout`."""


class WarnSlow(WorkItem, frozen=True, tag="Warn"):
    """A run or task has gone on for longer than its `warn_after`."""


class MissDeadline(WorkItem, frozen=True, tag="MissDeadline"):
    """A run has reached one of its deadlines."""


class CheckPreviousRun(WorkItem, frozen=True, tag="CheckPast"):
    """The earlier run that a task depends on has changed."""


class StartQueuedRun(WorkItem, frozen=True, tag="Hasten"):
    """Start a queued run now, because one that is active waits for it."""


class CheckEvents(WorkItem, frozen=True, tag="CheckEvents"):
    """See whether an event ends a wait or, at the run's own address, cancels the run."""


class DropSource(WorkItem, frozen=True, tag="DropSource"):
    """Tell a wait, or a run with `cancel_on`, that a source is no longer read."""

    source: str = ""


class WakeListeners(Struct, frozen=True, tag="WakeListeners"):
    """Go on telling the listeners whose rows have this prefix, from `start` up to `end`."""

    workflow: str
    prefix: str
    start: str = ""
    end: str | None = None
    dropped_source: str | None = None


class ExpireEvents(Struct, frozen=True, tag="ExpireEvents"):
    """Forget the kept events of a workflow whose time is up."""

    workflow: str


class AdmitNext(Struct, frozen=True, tag="Admit"):
    """Start the next run in a queue, if there is room."""

    run_queue: str = field(name="line")


class Prune(Struct, frozen=True, tag="Prune"):
    """Go on forgetting old runs: first the rest of `run_id`, then those after it."""

    request: PruneRuns
    run_id: str = ""
    is_partly_gone: bool = False
    row: str = ""  # if that run stays: the first of its rows that has not been searched for blobs
    steps: int = 0


class ContinueBulk(Struct, frozen=True, tag="Bulk"):
    """Cancel or repair the next of a request's many runs, or answer it after the last."""

    request: str
    cursor: int


class Discard(Struct, frozen=True, tag="Discard"):
    """Go on discarding a workflow's queued runs, from the number `cursor` up to `end`.

    Then those in its keys' queues that came before `key_arrivals`, from the row `key_cursor` on.
    """

    request: DiscardQueued
    cursor: int
    end: int
    key_arrivals: int = 0
    key_cursor: str = ""


class EndRequests(Struct, frozen=True, tag=True):
    """Go on with a backfill, though its client has not said that all its runs are requested."""

    workflow: str
    backfill: str


_InAFrame: TypeAlias = EnterFrame | Propagate | ExpandMap | StopFrame | StopItems
_Timed: TypeAlias = Dispatch | EndSleep | GiveUp | TimeOutRun | WarnSlow | MissDeadline
_OfManyRuns: TypeAlias = AdmitNext | Prune | ContinueBulk | Discard | EndRequests
_OfEvents: TypeAlias = CheckEvents | DropSource | WakeListeners | ExpireEvents
TimerEvent: TypeAlias = (
    _InAFrame | _Timed | CheckPreviousRun | StartQueuedRun | _OfManyRuns | _OfEvents
)
