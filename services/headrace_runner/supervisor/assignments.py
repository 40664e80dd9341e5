"""The assignments that a runner holds: which to claim, which to return, and what to go on to.

It does no I/O. Times are seconds on the monotonic clock.
"""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from headrace_events.messages.attempts import Outcome, Result, TaskAssigned, TaskReady
from headrace_events.messages.payloads import Payload
from headrace_events.messages.work import Upstream, Work
from headrace_model.states import TaskState

# How long a runner may act on a decision that the dispatcher has made ahead. It bounds how far
# the order of tasks can differ from that of their priorities and turns.
AHEAD_SECONDS = 0.1
_MOST_AHEAD = 200
# A successor whose claim takes longer goes back to the planner, as its run may have been stopped.
_STALE_SECONDS = 1
_decode_work = msgspec.json.Decoder(Work).decode


@dataclass(slots=True, eq=False)
class Assignment:
    """From its arrival until its end is on the bus. It is named after its first attempt."""

    assigned: TaskAssigned
    time: float  # of its arrival, and then of its claim
    id: str = field(init=False)
    ready: TaskReady = field(init=False)  # the first attempt, or the successor that it has reached
    may_go_on: bool = True
    is_going_on: bool = False  # it has reached a successor, whose claim is not yet checked
    stopped_as: Result | None = None
    timeout: asyncio.Timeout | None = None  # while it executes, and only used to cancel it

    def __post_init__(self) -> None:
        self.ready = self.assigned.ready
        self.id = self.ready.attempt.id

    @property
    def is_at_successor(self) -> bool:
        return self.ready is not self.assigned.ready

    def is_stale(self, now: float) -> bool:
        return self.is_at_successor and now - self.time > _STALE_SECONDS

    def stop(self, result: Result) -> None:
        if self.stopped_as is None:
            self.stopped_as = result
            if self.timeout:
                self.timeout.reschedule(0)

    def go_on(self, result: Result, now: float) -> bool:
        """Move to the next successor, if the planner is sure to start it after this result."""
        ready = self.ready
        is_plain = result.outcome is Outcome.SUCCEEDED and not (result.error or result.emits)
        is_allowed = self.may_go_on and not self.stopped_as and now - self.time < AHEAD_SECONDS
        if not (ready.successors and is_plain and is_allowed):
            return False
        successor = ready.successors[0]
        work = _decode_work(successor.work)
        if ready.attempt.node in work.upstream:
            ended = Upstream(TaskState.SUCCESS, result.result, result.values)
            work.upstream[ready.attempt.node] = ended
        self.ready = replace(
            ready,
            attempt=ready.attempt_of(successor),
            task=successor.task,
            number=1,
            work=Payload(msgspec.json.encode(work).decode()),
            policy=successor.policy,
            successors=ready.successors[1:],
        )
        return True


class Assignments:
    def __init__(self, slots: int) -> None:
        self.claimed_to = 0
        self.returned: set[int] = set()  # until a status that lists them is on the bus
        self.loading: set[int] = set()  # claimed with a rate, and not yet started
        self.is_draining = False
        self.reserved = OrderedDict[str, Assignment]()
        # Those that are claimed, by id. The first includes deferred ones.
        self.unshared: dict[str, Assignment] = {}
        self.shared: dict[str, Assignment] = {}
        self._slots = slots
        self._quick_ends: deque[float] = deque(maxlen=_MOST_AHEAD)

    def __len__(self) -> int:
        return len(self.unshared) + len(self.shared)

    def __iter__(self) -> Iterator[Assignment]:
        return iter([*self.unshared.values(), *self.shared.values()])

    def _group_of(self, assignment: Assignment) -> dict[str, Assignment]:
        return self.shared if assignment.ready.is_shared else self.unshared

    def reserve(self, assigned: TaskAssigned, now: float) -> None:
        if not self.is_draining:
            new = Assignment(assigned, now)
            self.reserved.pop(new.id, None)  # whose revocation the inbox has lost
            self.reserved[new.id] = new

    def drain(self) -> None:
        self.is_draining = True
        self.reserved.clear()  # the dispatcher takes back all that is unclaimed

    def can_claim(self, freed: int) -> bool:
        """`freed` counts the slots of those that are deferred or over, and yet still held."""
        if not self.reserved:
            return False
        first = next(iter(self.reserved.values()))
        has_room = first.ready.is_shared or len(self.unshared) - freed < self._slots
        # An attempt can be assigned here again while its first, void claim is being checked.
        return has_room and first.id not in self._group_of(first)

    def claim(self, freed: int, now: float) -> list[Assignment]:
        """In order, so that one number in a status stands for all the claims."""
        claimed = []
        while self.can_claim(freed):
            claimed.append(first := self.reserved.popitem(last=False)[1])
            self._group_of(first)[first.id] = first
            first.time, self.claimed_to = now, first.assigned.sequence
            if first.ready.has_rate:
                self.loading.add(first.assigned.sequence)
        return claimed

    def release(self, over: Iterable[Assignment]) -> None:
        for each in over:
            del self._group_of(each)[each.id]
            self.loading.discard(each.assigned.sequence)

    def give_back(self, claimed: Collection[Assignment]) -> None:
        self.release(claimed)
        self.returned.update(each.assigned.sequence for each in claimed)

    def _give_back_reserved(self, unwanted: Iterable[Assignment]) -> None:
        for each in unwanted:
            del self.reserved[each.id]
            self.returned.add(each.assigned.sequence)

    def lapse(self, freed: int, now: float) -> float | None:
        """Give back all that wait for a slot, if one has for too long. Else, say when one will."""
        free = max(0, self._slots - len(self.unshared) + freed)
        unshared = [each for each in self.reserved.values() if not each.ready.is_shared]
        if not (waiting := unshared[free:]):
            return None
        if now < (due := waiting[0].time + AHEAD_SECONDS):
            return due
        self._give_back_reserved(waiting)
        self._quick_ends.clear()
        return None

    def note_end(self, assignment: Assignment, result: Result, now: float) -> None:
        """Its attempt has ended. It goes on to a successor if it may."""
        assignment.is_going_on = not self.is_draining and assignment.go_on(result, now)
        is_quick = now - assignment.time < AHEAD_SECONDS
        if is_quick and not (assignment.is_going_on or assignment.ready.is_shared):
            self._quick_ends.append(now)

    def wanted_ahead(self, now: float) -> int:
        """As many as it got through in half the time for which a reservation may wait."""
        while self._quick_ends and self._quick_ends[0] < now - AHEAD_SECONDS / 2:
            self._quick_ends.popleft()
        return len(self._quick_ends)

    def revoke(self, attempt_id: str, *, is_withdrawn: bool) -> None:
        """A withdrawal is of one attempt. Any other revocation is of all that it has led to."""
        if reserved := self.reserved.get(attempt_id):
            self._give_back_reserved([reserved])
        first = self.unshared.get(attempt_id) or self.shared.get(attempt_id)
        for each in [first] if first else self.unshared.values():
            if attempt_id == each.ready.attempt.id or (first and not is_withdrawn):
                each.stop(Result(Outcome.CANCELLED))
            elif attempt_id.startswith(f"{each.ready.attempt.run_id}/"):
                each.may_go_on = False  # it is ahead of the planner, which is stopping the run

    def revoke_shared(self, sequences: Collection[int]) -> None:
        for each in self.shared.values():
            if each.assigned.sequence in sequences:
                each.stop(Result(Outcome.CANCELLED))
