"""The states that users see."""

from enum import StrEnum

CACHED = "cached"  # starts the reason of a success whose result came from the cache
# Starts the reason of a run that `cancel_on` ended. Stored runs are found by this text.
CANCELLED_BY_EVENT = "Cancelled by the event "
MARKED = "It was marked so by hand."


class RunState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCESS = "success"
    FAILED = "failed"
    CANCELLED = "cancelled"
    SKIPPED = "skipped"

    @property
    def ended(self) -> bool:
        return self not in (RunState.QUEUED, RunState.RUNNING)


class TaskState(StrEnum):
    PENDING = "pending"
    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"
    SUCCESS = "success"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    SKIPPED = "skipped"
    UPSTREAM_FAILED = "upstream_failed"
    CANCELLED = "cancelled"

    @property
    def ended(self) -> bool:
        return self not in _UNDER_WAY

    @property
    def is_failure(self) -> bool:
        """The task itself went wrong, as opposed to never running."""
        return self in _FAILURES

    @property
    def is_ok(self) -> bool:
        return self in (TaskState.SUCCESS, TaskState.SKIPPED)


_UNDER_WAY = {TaskState.PENDING, TaskState.QUEUED, TaskState.RUNNING, TaskState.WAITING}
_FAILURES = {TaskState.FAILED, TaskState.TIMED_OUT}
