"""The health of one copy of a service and its partitions, for /healthz and metrics."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from headrace_events.processor.loop import Processor
from headrace_events.records import Positions
from headrace_events.system.aio import monotonic
from headrace_model.errors import NewerFormat

# One failure is routine, as in a rebalance. This many in this time is not.
_FAILURES, _WITHIN_SECONDS = 3, 120
_STEADY_SECONDS = 5


class LoopHealth:
    """A loop that is restarted whenever it fails: a partition, or membership of the group."""

    def __init__(self) -> None:
        self.processor: Processor | None = None
        self.restarts = 0
        self.is_stopped = False
        self._last_positions: Positions = {}
        self._failed_at = deque[float](maxlen=_FAILURES)
        self._is_paused = False
        self._working_since: float | None = None

    @property
    def positions(self) -> Positions:
        return self.processor.positions if self.processor else self._last_positions

    @property
    def problem(self) -> str | None:
        if self.is_stopped:
            return "is stopped, as the bus is not what it was: run `headrace doctor`"
        now = monotonic()
        if self._working_since is not None and now - self._working_since > _STEADY_SECONDS:
            return None
        if self._is_paused:
            return "is paused at data from a newer Headrace"
        recent = sum(now - moment < _WITHIN_SECONDS for moment in self._failed_at)
        return "keeps failing" if recent == _FAILURES else None

    @contextmanager
    def working(self, processor: Processor | None = None) -> Iterator[None]:
        self.processor, self._working_since = processor, monotonic()
        try:
            yield
        finally:
            self._last_positions = self.positions
            self.processor = self._working_since = None

    def record_failure(self, error: Exception) -> None:
        self.restarts += 1
        self._failed_at.append(monotonic())
        self._is_paused = isinstance(error, NewerFormat)


class ServiceHealth:
    def __init__(self) -> None:
        self.membership = LoopHealth()
        self.partitions: dict[int, LoopHealth] = {}

    def problems(self) -> list[str]:
        loops = {f"partition {number}": each for number, each in self.partitions.items()}
        loops["membership"] = self.membership
        return [f"{name} {each.problem}" for name, each in loops.items() if each.problem]
