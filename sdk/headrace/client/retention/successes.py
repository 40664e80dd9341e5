"""Which ticks and periods of a workflow had succeeded when their runs were pruned.

Evenly spaced times take one entry, so years of a schedule take a few bytes.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct, msgpack

from headrace.client.audit import new_id
from headrace.history.pruning import Success
from headrace_events.bus.interface import Bus
from headrace_events.installation import kept_history
from headrace_model.partitions import parse_period

MOST_STRETCHES = 20_000  # of each kind. Beyond that, the oldest are forgotten.
_MINUTE = 60_000_000
_HOUR_LENGTH = len("2026-11-05T07")


class Stretch(NamedTuple):
    """Evenly spaced numbers. A single one has the step 0."""

    first: int
    last: int
    step: int = 0

    def has(self, number: int) -> bool:
        return self.first <= number <= self.last and (number - self.first) % (self.step or 1) == 0


class Successes(Struct, frozen=True, array_like=True):
    times: tuple[Stretch, ...] = ()  # in microseconds since 1970
    periods: dict[str, tuple[Stretch, ...]] = {}  # by series: see `_place`

    @classmethod
    def of(cls, runs: Iterable[Success]) -> "Successes":
        """Without the times that no backfill could ask for, such as those of events."""
        times, periods = list[Stretch](), defaultdict[str, list[Stretch]](list)
        for run in runs:
            if place := _place(run.partition):  # its time would also stand for other periods
                periods[place[0]].append(Stretch(place[1], place[1]))
            elif (time := _microseconds(run.logical_time)) % _MINUTE == 0 or run.is_for_tick:
                times.append(Stretch(time, time))
        return cls(_joined(times), {series: _joined(each) for series, each in periods.items()})

    def __or__(self, other: "Successes") -> "Successes":
        periods = {
            series: _joined(self.periods.get(series, ()) + other.periods.get(series, ()))
            for series in sorted(self.periods | other.periods)
        }
        return Successes(_joined(self.times + other.times), periods)

    def times_among(self, times: Iterable[datetime]) -> set[datetime]:
        asked = {_microseconds(each.timestamp()): each for each in times}
        return {asked[each] for each in _among(self.times, sorted(asked))}

    def partitions_among(self, partitions: Iterable[str | None]) -> set[str | None]:
        asked = defaultdict[str, dict[int, str | None]](dict)
        for each in partitions if self.periods else ():
            if place := _place(each):
                asked[place[0]][place[1]] = each
        return {
            own[each]
            for series, own in asked.items()
            for each in _among(self.periods.get(series, ()), sorted(own))
        }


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


def _place(partition: str | None) -> tuple[str, int] | None:
    """A period's series, which is its kind, offset and segment, and its hour by the wall clock."""
    name, _, segment = (partition or "").partition("/")
    wall, offset = name[:_HOUR_LENGTH], name[_HOUR_LENGTH:]
    period = parse_period(wall, "UTC", years=True)
    if period is None or offset[:1] not in ("", "+", "-"):
        return None
    return f"{period.kind}{offset}/{segment}", int(period.start.timestamp()) // 3600
