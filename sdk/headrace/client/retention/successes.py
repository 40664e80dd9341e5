"""Which ticks and dates of a workflow had succeeded when their runs were pruned.

Evenly spaced times take one entry, so years of a schedule take a few bytes.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import date, datetime
from typing import NamedTuple

from msgspec import Struct, msgpack

from headrace.client.audit import new_id
from headrace.history.pruning import Success
from headrace_events.bus.interface import Bus
from headrace_events.installation import kept_history

MOST_STRETCHES = 20_000  # of each kind. Beyond that, the oldest are forgotten.
_MINUTE = 60_000_000


class Stretch(NamedTuple):
    """Evenly spaced numbers. A single one has the step 0."""

    first: int
    last: int
    step: int = 0

    def has(self, number: int) -> bool:
        return self.first <= number <= self.last and (number - self.first) % (self.step or 1) == 0


class Successes(Struct, frozen=True, array_like=True):
    times: tuple[Stretch, ...] = ()  # in microseconds since 1970
    dates: tuple[Stretch, ...] = ()  # of partitions, as ordinals

    @classmethod
    def of(cls, runs: Iterable[Success]) -> "Successes":
        """Without the times that no backfill could ask for, such as those of events."""
        times, dates = set[int](), set[int]()
        for run in runs:
            if (time := _microseconds(run.logical_time)) % _MINUTE == 0 or run.is_for_tick:
                times.add(time)
            dates.add(_ordinal(run.partition))
        return cls(*(_joined(Stretch(n, n) for n in each) for each in (times, dates - {0})))

    def __or__(self, other: "Successes") -> "Successes":
        return Successes(_joined(self.times + other.times), _joined(self.dates + other.dates))

    def times_among(self, times: Iterable[datetime]) -> set[datetime]:
        asked = {_microseconds(each.timestamp()): each for each in times}
        return {asked[each] for each in _among(self.times, sorted(asked))}

    def partitions_among(self, partitions: Iterable[str | None]) -> set[str | None]:
        asked = {_ordinal(each): each for each in partitions}
        return {asked[each] for each in _among(self.dates, sorted(asked))}


async def read(bus: Bus, workflow: str) -> Successes:
    return _union((await kept_history.values(bus, _prefix(workflow))).values())


async def remember(bus: Bus, news: dict[str, Successes]) -> None:
    """Under a new key each time, so that two prunes at once lose nothing of each other's."""
    stored = await kept_history.values(bus, "succeeded/") if news else {}
    for workflow, successes in news.items():
        earlier = {key: it for key, it in stored.items() if key.startswith(_prefix(workflow))}
        if (after := (before := _union(earlier.values())) | successes) != before:
            new = {_prefix(workflow) + new_id(): msgpack.encode(after)}
            await kept_history.write(bus, new)
            await kept_history.write(bus, dict.fromkeys(earlier))


def _prefix(workflow: str) -> str:
    return f"succeeded/{workflow}/"


def _union(stored: Iterable[bytes]) -> Successes:
    union = Successes()
    for each in stored:
        union |= msgpack.decode(each, type=Successes)
    return union


def _joined(stretches: Iterable[Stretch]) -> tuple[Stretch, ...]:
    joined: list[Stretch] = []
    for each in sorted(set(stretches), key=lambda it: (it.first, -it.last)):
        if joined:
            first, last, step = previous = joined[-1]
            if previous.has(each.first) and each.step in (0, step):
                joined[-1] = Stretch(first, max(last, each.last), step)
                continue
            if (gap := each.first - last) > 0 and {step, each.step} <= {0, gap}:
                joined[-1] = Stretch(first, each.last, gap)
                continue
        joined.append(each)
    return tuple(joined[-MOST_STRETCHES:])


def _among(stretches: Sequence[Stretch], numbers: Sequence[int]) -> set[int]:
    return {
        number
        for each in stretches
        for number in numbers[bisect_left(numbers, each.first) : bisect_right(numbers, each.last)]
        if each.has(number)
    }


def _microseconds(seconds: float) -> int:
    return round(seconds * 1e6)


def _ordinal(partition: str | None) -> int:
    """0 unless it is a date."""
    with suppress(ValueError):
        if partition and (day := date.fromisoformat(partition)).isoformat() == partition:
            return day.toordinal()
    return 0
