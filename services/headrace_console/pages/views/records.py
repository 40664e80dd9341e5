"""Runs and attempts as the pages read them from history. Times are seconds since 1970."""

from collections.abc import Iterable
from typing import NamedTuple

from headrace_events.messages.public import TaskStatus
from headrace_model.states import RunState, TaskState


class RunMark(NamedTuple):
    """As little of a run as a chart needs."""

    id: str
    state: RunState
    requested_at: float
    started_at: float | None
    ended_at: float | None

    def seconds(self, now: float) -> float | None:
        return None if self.started_at is None else (self.ended_at or now) - self.started_at


class Attempt(NamedTuple):
    status: TaskStatus  # its latest
    queued_at: float | None
    started_at: float | None

    @property
    def state(self) -> TaskState:
        """Of this attempt alone. One that is to be retried has failed, though its task waits."""
        return TaskState.FAILED if self.status.retry_at else self.status.state

    @property
    def ended_at(self) -> float | None:
        return self.status.time.timestamp() if self.state.ended else None

    @property
    def began_at(self) -> float | None:
        return self.queued_at or self.started_at

    def seconds_queued(self, now: float) -> float | None:
        if self.queued_at is None:
            return None
        return max(0, (self.started_at or self.ended_at or now) - self.queued_at)

    def seconds(self, now: float) -> float | None:
        return None if self.started_at is None else max(0, (self.ended_at or now) - self.started_at)


def whole_attempts(rows: Iterable[Attempt]) -> list[Attempt]:
    """A map or loop starts under one number and ends under the next. That is one attempt."""
    attempts: list[Attempt] = []
    open_at: dict[str, int] = {}
    for row in rows:
        at = open_at.pop(row.status.task, len(attempts))
        if at < len(attempts) and row.began_at is None:
            row = attempts[at]._replace(status=row.status)
        attempts[at : at + 1] = [row]
        if not row.state.ended:
            open_at[row.status.task] = at
    return attempts
