"""How a backfill goes from one workflow of its chain to the next.

Each workflow of the chain is a stage. The planner of the first, the root, keeps the chain. The
trigger service holds a stage's runs, one for each period, until the stages before it have ended.
"""

from msgspec import Struct

from headrace_events import topics
from headrace_events.messages.base import Message, keyed_by
from headrace_events.messages.runs import Backfill


class Stage(Struct, frozen=True):
    workflow: str
    after: tuple[str, ...]  # the stages whose runs can start it
    is_held: bool = True  # False if holding it would block a run that waits for it


class _OfStage(Message, frozen=True):
    topic = topics.RUN_REQUESTS
    record_key = keyed_by("workflow")

    workflow: str


class BackfillBegun(_OfStage, frozen=True):
    """It comes before the root's run requests, and again between them while there are more."""

    backfill: Backfill
    stages: tuple[Stage, ...]


class StageOpened(_OfStage, frozen=True):
    """Runs of a backfill may come for this workflow. Tell the root when they have ended."""

    backfill: str
    root: str


class StageRequested(_OfStage, frozen=True):
    """Every run request of this stage is ahead of this message."""

    backfill: str


class StageCancelled(_OfStage, frozen=True):
    """Cancel the runs of this stage, and those that are still to come."""

    backfill: str
    reason: str


class StageEnded(_OfStage, frozen=True):
    """To the root: every run of the workflow `stage` has ended."""

    backfill: str
    stage: str


class HoldStage(_OfStage, frozen=True):
    """Hold the runs that a backfill's events call for, until `after` have ended."""

    topic = topics.TRIGGER_INBOX

    backfill: Backfill
    after: tuple[str, ...]


class ReleaseStage(_OfStage, frozen=True):
    """Request the held runs. It first follows the last events through every partition."""

    topic = topics.TRIGGER_INBOX

    backfill: Backfill
    route: tuple[str, ...] | None = None  # a record key for each partition that it has yet to pass

    @property
    def record_key(self) -> str:
        return self.route[0] if self.route else self.workflow
