"""What the dispatcher stores, and what it remembers of each runner."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import cast

import msgspec
from msgspec import Struct
from msgspec.structs import force_setattr

from headrace_dispatcher.core.backlog import Lane
from headrace_events.messages.attempts import Attempt, RunnerStatus, TaskReady
from headrace_events.messages.earlier_versions import StoredTaskReady
from headrace_events.processor.step import Table
from headrace_model.policy import DEFAULT_QUEUE, EVERY_QUEUE, Limit

_BEATS_WHILE_FRESH = 3
MOST_SHARED = 10_000  # attempts on one runner


class QueuedTask(Struct, frozen=True):
    arrival: int
    # Not stored as "ready", so that 0.1.0 stops at it. It would run the task without its policy.
    ready: TaskReady = msgspec.field(name="task")


class _StoredTask(QueuedTask, frozen=True, omit_defaults=True):
    """A row of this version, or one that 0.1.0 stored."""

    ready: TaskReady = msgspec.field(default=cast(TaskReady, None), name="task")
    earlier: StoredTaskReady | None = msgspec.field(default=None, name="ready")

    def __post_init__(self) -> None:
        if self.earlier:
            force_setattr(self, "ready", self.earlier.converted())
            force_setattr(self, "earlier", None)


class Assignment(Struct, frozen=True, omit_defaults=True):
    runner: str
    sequence: int
    pool: str | None = None  # stored before 0.1.0 in place of `limits`, and ignored
    is_withdrawn: bool = False
    queue: str = DEFAULT_QUEUE
    limits: tuple[Limit, ...] = ()
    is_deferred: bool = msgspec.field(default=False, name="is_waiting")
    latest_deferral: int = msgspec.field(default=0, name="latest_wait")  # its number
    is_starting: bool = False  # it has reserved a start of a rate, and is not known to have started
    needs_claim: bool = False  # 0.1.0's runners began without one
    is_shared: bool = False


TASKS = Table[QueuedTask]("task", _StoredTask)
ASSIGNMENTS = Table("assignment", Assignment)
RUNNERS = Table("runner", RunnerStatus)  # the status that made its latest claim
DEPARTED = Table("departed", datetime)  # when a runner finished draining
COUNTERS = Table("counter", int)


@dataclass(slots=True)
class Runner:
    status: RunnerStatus
    heard_at: datetime | None = None
    silence: timedelta = timedelta()  # in whole ticks of a dispatcher that is in sync
    clock_ahead: float = 0  # in seconds, by the date of its last heartbeat
    assigned: dict[str, Assignment] = field(default_factory=dict)
    # Each of those is in one of these three.
    in_slots: set[str] = field(default_factory=set)  # or reserved for one
    deferred: set[str] = field(default_factory=set)
    shared: set[str] = field(default_factory=set)
    being_killed: int = 0  # attempts that we have declared lost, and that still take slots
    starting: set[str] = field(default_factory=set)
    successors: Counter[Attempt] = field(default_factory=Counter)  # that it may go on to
    _successors_of: dict[str, tuple[Attempt, ...]] = field(default_factory=dict)
    _ids: dict[int, str] = field(default_factory=dict)  # by sequence

    def hold(self, attempt_id: str, assignment: Assignment, successors: Iterable[Attempt]) -> None:
        self.assigned[attempt_id], self._ids[assignment.sequence] = assignment, attempt_id
        self._group_of(assignment).add(attempt_id)
        if assignment.is_starting:
            self.starting.add(attempt_id)
        if successors := tuple(successors):
            self._successors_of[attempt_id] = successors
            self.successors.update(successors)

    def release(self, attempt_id: str) -> Assignment:
        assignment = self.assigned.pop(attempt_id)
        del self._ids[assignment.sequence]
        self._group_of(assignment).remove(attempt_id)
        self.starting.discard(attempt_id)
        for each in self._successors_of.pop(attempt_id, ()):
            self.successors[each] -= 1
            if not self.successors[each]:
                del self.successors[each]
        return assignment

    def ids_of(self, sequences: Iterable[int]) -> list[str]:
        """Of those that are still assigned to it."""
        return [self._ids[each] for each in sequences if each in self._ids]

    def knows(self, sequence: int) -> bool:
        return sequence in self._ids

    def slot_holders(self) -> list[str]:
        """Without those that are reserved beyond its slots."""
        in_order = sorted(self.in_slots, key=lambda id: self.assigned[id].sequence)
        return in_order[: self.status.slots]

    def _group_of(self, assignment: Assignment) -> set[str]:
        if assignment.is_shared:
            return self.shared
        return self.deferred if assignment.is_deferred else self.in_slots

    def has_claimed(self, assignment: Assignment) -> bool:
        return assignment.sequence <= self.status.received or not assignment.needs_claim

    @property
    def free_slots(self) -> int:
        """Less than none while it has reservations ahead."""
        return self.status.slots - len(self.in_slots) - self.being_killed

    @property
    def ahead(self) -> int:
        """How many to reserve beyond its slots. None until half are used, to share a commit."""
        return self.status.ahead if -2 * self.free_slots <= self.status.ahead else 0

    @property
    def queue_count(self) -> float:
        return math.inf if EVERY_QUEUE in self.status.queues else len(self.status.queues)

    def fit(self) -> tuple[bool, float, int]:
        """One that serves few queues goes first, leaving the others for what it cannot do."""
        return self.free_slots > 0, -self.queue_count, self.free_slots

    def fit_for_shared(self) -> int:
        return -len(self.shared)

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

    def can_run(self, lane: Lane, ahead: int) -> bool:
        """A draining runner only resumes its own deferred attempts."""
        if lane.runner:
            return lane.runner == self.status.runner and self.free_slots > 0
        room = MOST_SHARED - len(self.shared) if lane.is_shared else self.free_slots + ahead
        return room > 0 and not self.status.draining and self.serves(lane.queue)
