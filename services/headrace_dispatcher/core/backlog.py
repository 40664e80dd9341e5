"""The tasks that wait for a slot, and whose turn it is."""

import heapq
from collections import Counter
from collections.abc import Callable
from itertools import count
from typing import NamedTuple

from headrace_model.policy import Limit


class Lane(NamedTuple):
    """Tasks in one lane need the same things, so if the first cannot run, none can."""

    queue: str
    limits: tuple[Limit, ...]
    rank: tuple[bool, int]  # lower goes first: live work before a backfill's, then by priority
    runner: str | None = None  # for attempts that have woken from a deferral there


class Ticket(NamedTuple):
    turn: int
    arrival: int
    attempt_id: str


class Backlog:
    """Shares slots fairly between workflows, and between lanes.

    A task's turn comes one after its workflow's last, or after the turn now being served. So a new
    workflow waits behind one task of another's long backlog, and not behind all of them.
    """

    def __init__(self) -> None:
        self._lanes: dict[Lane, list[Ticket]] = {}
        self._waiting: dict[str, tuple[Lane, str]] = {}
        self._serving: dict[Lane, int] = {}
        self._served_at: dict[Lane, int] = {}
        self._servings = count(1)
        self._last_turns: dict[tuple[Lane, str], int] = {}
        self._counts = Counter[tuple[Lane, str]]()

    def __contains__(self, attempt_id: str) -> bool:
        return attempt_id in self._waiting

    def sizes(self) -> dict[Lane, int]:
        sizes = Counter[Lane]()
        for (lane, _), waiting in self._counts.items():
            sizes[lane] += waiting
        return sizes

    def add(self, attempt_id: str, lane: Lane, workflow: str, arrival: int) -> None:
        line = lane, workflow
        turn = max(self._serving.get(lane, 0), self._last_turns.get(line, 0)) + 1
        self._last_turns[line] = turn
        self._counts[line] += 1
        self._waiting[attempt_id] = line
        heapq.heappush(self._lanes.setdefault(lane, []), Ticket(turn, arrival, attempt_id))

    def remove(self, attempt_id: str) -> None:
        line = self._waiting.pop(attempt_id)
        self._counts[line] -= 1
        if not self._counts[line]:
            del self._counts[line], self._last_turns[line]

    def has_any(self, can_run: Callable[[Lane], bool]) -> bool:
        self._drop_removed()
        return any(map(can_run, self._lanes))

    def take(self, can_run: Callable[[Lane], bool]) -> str | None:
        """The first task of the lanes that can run one now."""
        self._drop_removed()
        heads = [
            (lane.rank, self._served_at.get(lane, 0), tickets[0].arrival, lane)
            for lane, tickets in self._lanes.items()
            if can_run(lane)
        ]
        if not heads:
            return None
        *_, lane = min(heads, key=lambda head: head[:-1])
        self._served_at[lane] = next(self._servings)
        ticket = heapq.heappop(self._lanes[lane])
        self._serving[lane] = max(self._serving.get(lane, 0), ticket.turn - 1)
        self.remove(ticket.attempt_id)
        return ticket.attempt_id

    def _drop_removed(self) -> None:
        for lane, tickets in list(self._lanes.items()):
            while tickets and tickets[0].attempt_id not in self._waiting:
                heapq.heappop(tickets)
            if not tickets:
                del self._lanes[lane]
                self._serving.pop(lane, None)
                self._served_at.pop(lane, None)
