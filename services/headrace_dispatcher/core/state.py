"""What the dispatcher stores, and what it remembers of each runner."""

import math
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from msgspec import Struct

from headrace_events.messages.attempts import RunnerStatus, TaskReady
from headrace_events.processor.step import Table
from headrace_model.policy import DEFAULT_QUEUE, EVERY_QUEUE

_BEATS_WHILE_FRESH = 3


class Waiting(Struct, frozen=True):
    ready: TaskReady
    arrival: int


class Assignment(Struct, frozen=True, omit_defaults=True):
    runner: str
    sequence: int
    pool: str | None = None
    is_withdrawn: bool = False
    queue: str = DEFAULT_QUEUE


TASKS = Table("task", Waiting)
ASSIGNMENTS = Table("assignment", Assignment)
RUNNERS = Table("runner", RunnerStatus)
DEPARTED = Table("departed", datetime)  # when a runner said goodbye
COUNTERS = Table("counter", int)


@dataclass(slots=True)
class Runner:
    status: RunnerStatus
    heard_at: datetime | None = None
    silence: timedelta = timedelta()  # in whole ticks of a dispatcher that is awake
    holds: dict[str, Assignment] = field(default_factory=dict)

    @property
    def free_slots(self) -> int:
        # It may still be killing attempts that we have written off.
        return self.status.slots - len(self.holds.keys() | set(self.status.attempts))

    @property
    def versatility(self) -> float:
        return math.inf if EVERY_QUEUE in self.status.queues else len(self.status.queues)

    def serves(self, queue: str) -> bool:
        return queue in self.status.queues or EVERY_QUEUE in self.status.queues

    @property
    def fresh_for(self) -> timedelta:
        return timedelta(seconds=_BEATS_WHILE_FRESH * self.status.beat_seconds)

    @property
    def has_missed_a_beat(self) -> bool:
        return self.silence.total_seconds() > self.status.beat_seconds

    def is_available(self, now: datetime) -> bool:
        is_fresh = self.heard_at is not None and now - self.heard_at <= self.fresh_for
        return is_fresh and not self.status.draining
