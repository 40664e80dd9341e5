"""Stands in for the dispatcher: tasks start in the order that they came, as their rates allow."""

from datetime import datetime

from headrace_dispatcher.core.limit_usage import limits_of
from headrace_dispatcher.core.rates import Rates, StartsExpire
from headrace_events.messages.attempts import TaskReady
from headrace_events.processor.step import Core, Step
from headrace_model.policy import Limit
from headrace_testing.driver import Driver


class _RatesCore(Rates, Core):
    def handle(self, step: Step, event: StartsExpire) -> None:
        self.expire(step, event.window)


class ReadyTasks:
    def __init__(self, now: datetime) -> None:
        self._driver = Driver(self._make_core, StartsExpire, now)
        self._arrivals = 0
        # By their limits that have a rate, so that if the first of a lane cannot start, none can.
        self._lanes: dict[tuple[Limit, ...], dict[str, tuple[int, TaskReady]]] = {}

    def _make_core(self, step: Step) -> Core:
        self._rates = _RatesCore(step)
        return self._rates

    def __len__(self) -> int:
        return sum(map(len, self._lanes.values()))

    @property
    def next_due(self) -> datetime | None:
        """When a task that a rate holds back may be able to start."""
        return self._driver.next_due if self else None

    def advance_to(self, time: datetime) -> None:
        self._driver.advance_to(time)

    def add(self, ready: TaskReady) -> None:
        self._arrivals += 1
        lane = self._lanes.setdefault(tuple(it for it in limits_of(ready) if it.rate), {})
        lane[ready.attempt.id] = self._arrivals, ready

    def remove(self, attempt_id: str) -> bool:
        return any(lane.pop(attempt_id, None) for lane in self._lanes.values())

    def take(self) -> TaskReady | None:
        """The first task that can start now, which is counted as started."""
        heads = [
            next(iter(lane.values()))
            for limits, lane in self._lanes.items()
            if lane and self._rates.room(limits)
        ]
        if not heads:
            return None
        _, ready = min(heads)
        self.remove(ready.attempt.id)
        self._driver.step(lambda step: self._rates.count_start(step, limits_of(ready)))
        return ready
