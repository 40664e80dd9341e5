"""The tasks that wait for a slot, and whose turn it is."""

import heapq
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import count, filterfalse
from typing import NamedTuple

from headrace_model.policy import Limit


class Lane(NamedTuple):
    """Tasks in one lane need the same things, so if the first cannot run, none can.

    Only a pool that is per key can stop some of them and not others.
    """

    queue: str
    limits: tuple[Limit, ...]
    rank: tuple[bool, int]  # lower goes first: live work before a backfill's, then by priority
    runner: str | None = None  # for attempts that have woken from a deferral there
    per_key: tuple[Limit, ...] = ()  # as they were declared
    is_shared: bool = False  # its tasks take no slot


class Size(NamedTuple):
    waiting: int
    unblocked: int  # at most so many could start, as far as their keys' own limits go


class Ticket(NamedTuple):
    turn: int
    arrival: int
    workflow: str


@dataclass(slots=True, eq=False)
class _KeyTasks:
    """The waiting tasks of one key of one workflow in one lane."""

    lane: Lane
    workflow: str
    key: str | None
    limits: tuple[Limit, ...]  # the key's own
    arrivals: OrderedDict[str, int] = field(default_factory=OrderedDict)  # by attempt id
    blocked_by: str | None = None  # the name of one of its limits

    @property
    def unblocked(self) -> int:
        if not self.limits:
            return len(self.arrivals)
        bounds = (
            bound
            for it in self.limits
            for bound in (it.slots, it.rate.count if it.rate else None)
            if bound
        )
        return 0 if self.blocked_by else min((len(self.arrivals), *bounds))


@dataclass(slots=True)
class _Turns:
    """A lane's workflows, each with one ticket, and their keys that are not blocked, in turn."""

    tickets: list[Ticket] = field(default_factory=list)
    keys: dict[str, OrderedDict[str | None, _KeyTasks]] = field(default_factory=dict)
    serving: int = 0
    served_at: int = 0


class Backlog:
    """Shares slots fairly between lanes, between a lane's workflows, and between their keys.

    A workflow's turn comes one after its last, or after the turn now being served. So a new
    workflow waits behind one task of another's long backlog, and not behind all of them. Within
    a workflow, a key goes to the back each time that one of its tasks is taken.

    A key whose own limit is full is set aside until `unblock` names that limit, so the cost of
    finding a task does not grow with the number of keys.
    """

    def __init__(self, has_room: Callable[[Limit], bool]) -> None:
        self._has_room = has_room
        self._lanes: dict[Lane, _Turns] = {}
        self._keys: dict[tuple[Lane, str, str | None], _KeyTasks] = {}
        self._waiting: dict[str, _KeyTasks] = {}
        self._blocked: dict[str, dict[_KeyTasks, None]] = {}  # by limit
        self._sizes = Counter[Lane]()
        self._unblocked = Counter[Lane]()
        self._servings = count(1)

    def __contains__(self, attempt_id: str) -> bool:
        return attempt_id in self._waiting

    def sizes(self) -> dict[Lane, Size]:
        return {lane: Size(size, self._unblocked[lane]) for lane, size in self._sizes.items()}

    def sizes_by_key(self, workflow: str) -> Counter[str | None]:
        sizes = Counter[str | None]()
        for tasks in self._keys.values():
            if tasks.workflow == workflow:
                sizes[tasks.key] += len(tasks.arrivals)
        return sizes

    def add(
        self,
        attempt_id: str,
        lane: Lane,
        workflow: str,
        arrival: int,
        key: str | None,
        own_limits: tuple[Limit, ...],
        *,
        is_first: bool = False,
    ) -> None:
        if (tasks := self._keys.get((lane, workflow, key))) is None:
            tasks = self._keys[lane, workflow, key] = _KeyTasks(lane, workflow, key, own_limits)
        before = tasks.unblocked
        tasks.arrivals[attempt_id] = arrival
        tasks.arrivals.move_to_end(attempt_id, last=not is_first)
        self._waiting[attempt_id] = tasks
        self._sizes[lane] += 1
        self._unblocked[lane] += tasks.unblocked - before
        if len(tasks.arrivals) == 1:
            self._give_turn(tasks)

    def remove(self, attempt_id: str) -> None:
        tasks = self._waiting.pop(attempt_id)
        lane, before = tasks.lane, tasks.unblocked
        del tasks.arrivals[attempt_id]
        self._sizes[lane] -= 1
        self._unblocked[lane] += tasks.unblocked - before
        if not tasks.arrivals:
            del self._keys[lane, tasks.workflow, tasks.key]
            if tasks.blocked_by is None:
                del self._lanes[lane].keys[tasks.workflow][tasks.key]
            else:
                del self._blocked[tasks.blocked_by][tasks]
                if not self._blocked[tasks.blocked_by]:
                    del self._blocked[tasks.blocked_by]
        if not self._sizes[lane]:
            del self._sizes[lane], self._unblocked[lane], self._lanes[lane]

    def unblock(self, limit_names: Iterable[str]) -> None:
        """These may have room again."""
        for name in limit_names:
            for tasks in self._blocked.pop(name, ()):
                tasks.blocked_by = None
                self._unblocked[tasks.lane] += tasks.unblocked
                self._give_turn(tasks)

    def take(self, can_run: Callable[[Lane], bool]) -> tuple[str, Lane] | None:
        """The first task of the lanes that can run one now."""
        heads = [
            (lane.rank, turns.served_at, _first(tasks)[1], turns, tasks)
            for lane, turns in self._lanes.items()
            if can_run(lane) and (tasks := self._next(turns))
        ]
        if not heads:
            return None
        *_, turns, tasks = min(heads, key=lambda head: head[:3])
        ticket, keys = turns.tickets[0], turns.keys[tasks.workflow]
        turns.served_at = next(self._servings)
        turns.serving = max(turns.serving, ticket.turn - 1)
        keys.move_to_end(tasks.key)
        self.remove(attempt_id := _first(tasks)[0])
        if keys:
            arrival = _first(next(iter(keys.values())))[1]
            heapq.heapreplace(turns.tickets, Ticket(ticket.turn + 1, arrival, ticket.workflow))
        else:
            del turns.keys[heapq.heappop(turns.tickets).workflow]
        return attempt_id, tasks.lane

    def _give_turn(self, tasks: _KeyTasks) -> None:
        if (turns := self._lanes.get(tasks.lane)) is None:
            turns = self._lanes[tasks.lane] = _Turns()
        if tasks.workflow not in turns.keys:
            turns.keys[tasks.workflow] = OrderedDict()
            ticket = Ticket(turns.serving + 1, _first(tasks)[1], tasks.workflow)
            heapq.heappush(turns.tickets, ticket)
        turns.keys[tasks.workflow][tasks.key] = tasks

    def _next(self, turns: _Turns) -> _KeyTasks | None:
        """The key whose turn it is. Those before it whose own limits are full are set aside."""
        while turns.tickets:
            if not (keys := turns.keys[turns.tickets[0].workflow]):
                del turns.keys[heapq.heappop(turns.tickets).workflow]
                continue
            tasks = next(iter(keys.values()))
            if (full := next(filterfalse(self._has_room, tasks.limits), None)) is None:
                return tasks
            del keys[tasks.key]
            self._unblocked[tasks.lane] -= tasks.unblocked
            tasks.blocked_by = full.name
            self._blocked.setdefault(full.name, {})[tasks] = None
        return None


def _first(tasks: _KeyTasks) -> tuple[str, int]:
    return next(iter(tasks.arrivals.items()))
