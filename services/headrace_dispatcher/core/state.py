"""What the dispatcher stores, and what it remembers of each runner."""

import math
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import force_setattr

from headrace_dispatcher.core.backlog import Lane
from headrace_events.messages.attempts import RunnerStatus, TaskReady
from headrace_events.messages.earlier_versions import StoredTaskReady
from headrace_events.processor.step import Table
from headrace_model.policy import DEFAULT_QUEUE, EVERY_QUEUE, Limit

_BEATS_WHILE_FRESH = 3


class Waiting(Struct, frozen=True):
    ready: TaskReady
    arrival: int


class _StoredTask(Waiting, frozen=True):
    ready: StoredTaskReady

    def __post_init__(self) -> None:
        force_setattr(self, "ready", self.ready.converted())


class Assignment(Struct, frozen=True, omit_defaults=True):
    runner: str
    sequence: int
    pool: str | None = None  # stored before 0.1.0 in place of `limits`, and ignored
    is_withdrawn: bool = False
    queue: str = DEFAULT_QUEUE
    limits: tuple[Limit, ...] = ()
    is_waiting: bool = False  # it has given up its slot
    latest_wait: int = 0  # the number of that one, or of the last that is over


TASKS = Table[Waiting]("task", _StoredTask)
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
    waiting: set[str] = field(default_factory=set)  # those of them that hold no slot

    @property
    def free_slots(self) -> int:
        # It may still be killing attempts that we have written off.
        attempts = self.holds.keys() | set(self.status.attempts)
        return self.status.slots - len(attempts) + len(self.waiting)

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

    def is_fresh(self, now: datetime) -> bool:
        return self.heard_at is not None and now - self.heard_at <= self.fresh_for

    def can_run(self, lane: Lane) -> bool:
        """While it drains, only what it has begun."""
        if lane.runner:
            return lane.runner == self.status.runner
        return not self.status.draining and self.serves(lane.queue)
