"""What the planner tells itself to do next, at once or by a timer.

One event can set off work without bound, such as expanding a huge map. It is done in jobs,
and those that do not fit in a step are stored, to go on after other runs have had their turn.
"""

from typing import TypeAlias

from msgspec import Struct

from headrace_events.messages.operations import PruneRuns
from headrace_model.address import Address


class Job(Struct, frozen=True, tag=True, omit_defaults=True):
    run_id: str
    address: Address
    cursor: int = 0


class Enter(Job, frozen=True):
    """Start those nodes of a frame that wait for nothing."""


class Propagate(Job, frozen=True):
    """Tell the nodes after an instance that it has ended."""


class Expand(Job, frozen=True):
    """Open a map's next item, or end the map."""


class StopFrame(Job, frozen=True):
    """Withdraw whatever is under way in a frame."""


class StopItems(Job, frozen=True):
    """Stop the open frames of a map or loop."""


class Dispatch(Job, frozen=True):
    """Begin an instance's next attempt or poll."""


class Wake(Job, frozen=True):
    """A sleep is over."""


class GiveUp(Job, frozen=True):
    """A sensor or wait has run out of time."""


class TimeOutRun(Job, frozen=True):
    pass


class Warn(Job, frozen=True):
    """A run or task has gone on for longer than its `warn_after`."""


class CheckPast(Job, frozen=True):
    """The earlier run that a task depends on has moved."""


class Hasten(Job, frozen=True):
    """Start a queued run now, because one that is active waits for it."""


class Admit(Struct, frozen=True, tag=True):
    """Start the next run in a line, if there is room."""

    line: str


class Prune(Struct, frozen=True, tag=True):
    """Go on forgetting old runs: first the rest of `run_id`, then those after it."""

    request: PruneRuns
    run_id: str = ""
    is_partly_gone: bool = False


_InAFrame: TypeAlias = Enter | Propagate | Expand | StopFrame | StopItems
_Timed: TypeAlias = Dispatch | Wake | GiveUp | TimeOutRun | Warn
TimerEvent: TypeAlias = _InAFrame | _Timed | CheckPast | Hasten | Admit | Prune
