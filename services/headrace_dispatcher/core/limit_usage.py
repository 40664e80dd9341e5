"""How much of each limit, such as a pool, is taken."""

import sys
from collections.abc import Iterable

from msgspec.structs import replace

from headrace_dispatcher.core.state import Assignment
from headrace_events.messages.attempts import TaskReady
from headrace_model.policy import Limit


def limits_of(ready: TaskReady) -> tuple[Limit, ...]:
    """A limit that each run or key has to itself is named after that run or key."""
    return tuple(_named_for(limit, ready) for limit in ready.limits)


def _named_for(limit: Limit, ready: TaskReady) -> Limit:
    if limit.per_run:
        return replace(limit, name=f"{limit.name} of run {ready.attempt.run_id}")
    return for_key(limit, ready.key) if limit.per_key else limit


def for_key(limit: Limit, key: str | None) -> Limit:
    """Runs without a key count as one key. No pool's own name can have brackets."""
    return replace(limit, name=f"{limit.name} ({'no key' if key is None else f'key {key!r}'})")


def held_by(assignment: Assignment) -> tuple[Limit, ...]:
    if assignment.is_deferred:
        return tuple(limit for limit in assignment.limits if limit.counts_waiting)
    return assignment.limits


class Usage:
    def __init__(self, assignments: Iterable[Assignment] = ()) -> None:
        self._taken: dict[str, int] = {}
        for assignment in assignments:
            self.take(held_by(assignment))

    def taken(self, limit: Limit) -> int:
        return self._taken.get(limit.name, 0)

    def room(self, limit: Limit) -> int:
        """How many more tasks with this limit its slots have room for."""
        if limit.slots is None:
            return sys.maxsize
        return max(0, limit.slots - self.taken(limit)) // limit.takes

    def take(self, limits: Iterable[Limit], tasks: int = 1) -> None:
        for limit in limits:
            self._taken[limit.name] = self.taken(limit) + tasks * limit.takes
            if not self._taken[limit.name]:
                del self._taken[limit.name]

    def give_back(self, limits: Iterable[Limit]) -> None:
        self.take(limits, -1)
