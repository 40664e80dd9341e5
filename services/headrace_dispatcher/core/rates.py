"""How many starts each pool's rate still allows. The dispatcher and `headrace.testing` share it.

An attempt may load for any length of time before its code starts. So it reserves a start when it
is assigned, and the span is counted only from when it is known to have started. However late or
bunched the real starts are, no span then has more of them than the rate allows.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from msgspec import Struct

from headrace_events.processor.step import Step, Table
from headrace_model.policy import Limit, Rate

# A rate of more starts than this is counted in as many slices of its span, to bound its state.
_SLICES = 100


class Starts(Struct, frozen=True, array_like=True):
    """Starts that stop counting together, one span after the last of them."""

    count: int
    until: datetime  # in steady time


class StartsExpire(Struct, frozen=True, tag=True):
    """The oldest starts of a window have stopped counting."""

    window: str

    @property
    def limit_name(self) -> str:
        return self.window.rpartition("/")[0]


WINDOWS = Table[tuple[Starts, ...]]("rate", tuple[Starts, ...])  # oldest first


def _windows_of(limits: Iterable[Limit]) -> Iterator[tuple[str, Rate]]:
    """A pool keeps its window when a deploy changes only the count of its rate."""
    return ((f"{it.name}/{it.rate.seconds}", it.rate) for it in limits if it.rate)


def _slice_of(time: datetime, rate: Rate) -> float:
    return time.timestamp() // (rate.seconds / _SLICES)


class Rates:
    def __init__(self, step: Step) -> None:
        self._counted: dict[str, int] = {}
        self._reserved = Counter[str]()
        for window, starts in step.scan(WINDOWS):
            self._index(step, window, starts)

    @contextmanager
    def supposing(self) -> Iterator[None]:
        """What is reserved inside it is forgotten again."""
        reserved = self._reserved.copy()
        try:
            yield
        finally:
            self._reserved = reserved

    def room(self, limits: Iterable[Limit], most: int = 1) -> int:
        """How many of `most` tasks with these limits could be assigned now."""
        for window, rate in _windows_of(limits):
            most = min(most, rate.count - self._counted.get(window, 0) - self._reserved[window])
        return max(0, most)

    def next_room_at(self, step: Step, limit: Limit) -> datetime | None:
        """When a rate with no room has some again. None while all its starts are only reserved."""
        [(window, rate)] = _windows_of([limit])
        taken = self._counted.get(window, 0) + self._reserved[window]
        for starts in step.get(WINDOWS, window) or ():
            if (taken := taken - starts.count) < rate.count:
                return starts.until - step.clock_offset
        return None

    def reserve(self, limits: Iterable[Limit], tasks: int = 1) -> None:
        for window, _ in _windows_of(limits):
            self._reserved[window] += tasks
            if not self._reserved[window]:
                del self._reserved[window]

    def give_back(self, limits: Iterable[Limit]) -> None:
        self.reserve(limits, -1)

    def count_start(self, step: Step, limits: Iterable[Limit]) -> None:
        for window, rate in _windows_of(limits):
            starts = step.get(WINDOWS, window) or ()
            new = Starts(1, step.steady + timedelta(seconds=rate.seconds))
            if starts:
                last = starts[-1]
                shares_slice = _slice_of(new.until, rate) == _slice_of(last.until, rate)
                # A new dispatcher's clock may be behind the last one's.
                if new.until <= last.until or (rate.count > _SLICES and shares_slice):
                    starts, new = starts[:-1], Starts(last.count + 1, max(last.until, new.until))
            self._store(step, window, (*starts, new))

    def expire(self, step: Step, window: str) -> None:
        starts = step.require(WINDOWS, window)
        self._store(step, window, tuple(each for each in starts if each.until > step.steady))

    def _store(self, step: Step, window: str, starts: tuple[Starts, ...]) -> None:
        if starts:
            step.put(WINDOWS, window, starts)
            self._index(step, window, starts)
        else:
            step.delete(WINDOWS, window)
            del self._counted[window]

    def _index(self, step: Step, window: str, starts: tuple[Starts, ...]) -> None:
        self._counted[window] = sum(each.count for each in starts)
        due = starts[0].until - step.clock_offset
        step.set_timer(f"rate/{window}", due, StartsExpire(window), stored=False)
