"""Works out which periods of an asset are present, missing, stale or failed."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec import Struct

from headrace.history.assets import PartitionUpdate
from headrace.history.documents import PartitionDocument, PartitionState
from headrace_events.messages.public import RunStatus
from headrace_model.errors import BadValue, UsageError
from headrace_model.partitions import normalise, period_of, periods_updated
from headrace_model.periods import Calendar, Period

MOST_LISTED = 500_000


class Stretch(Struct, frozen=True, array_like=True):
    """Periods of one segment that follow each other, and have one state."""

    segment: str | None
    start: datetime
    end: datetime
    state: PartitionState


class Snapshot(Struct, frozen=True, array_like=True):
    """The states at one time, which stand in for the updates and runs that were then pruned."""

    calendar: Calendar
    time: float
    stretches: list[Stretch]


class _Known(NamedTuple):
    state: PartitionState
    time: float  # of the last thing that decided the state
    update: PartitionUpdate | None = None
    failed_run: str | None = None


class PartitionStates:
    """Give it the snapshot and the updates first, and then the inputs and the failures."""

    def __init__(self, calendar: Calendar, snapshot: Snapshot | None = None) -> None:
        self._calendar = calendar
        self._known: dict[str | None, dict[datetime, _Known]] = defaultdict(dict)  # by start
        self._snapshot_time = 0.0
        if snapshot and snapshot.calendar == calendar:
            self._snapshot_time = snapshot.time
            for each in snapshot.stretches:
                starts = (period.start for period in calendar.touching(each.start, each.end))
                self._known[each.segment] |= dict.fromkeys(
                    starts, _Known(each.state, snapshot.time)
                )

    def add_updates(self, updates: Iterable[PartitionUpdate]) -> None:
        for period, segment, update in _periods_of(updates, self._calendar):
            known = self._known[segment].get(period.start)
            if known is None or known.time <= update.time:
                known = _Known("present", update.time, update)
            elif known.update is None:
                known = known._replace(update=update)
            self._known[segment][period.start] = known

    def add_input(
        self, calendar: Calendar, updates: Iterable[PartitionUpdate], trailing: int = 1
    ) -> None:
        """The updates of an asset that this one is made from, each in `trailing` windows."""
        affected: dict[datetime, list[datetime]] = {}  # once for all of a period's segments
        for period, segment, update in _periods_of(updates, calendar):
            segments = self._known.values() if segment is None else [self._known.get(segment, {})]
            if period.start not in affected:
                last = period
                for _ in range(trailing - 1):
                    last = last.next()
                touched = self._calendar.touching(period.start, last.end)
                affected[period.start] = [each.start for each in touched]
            for start in affected[period.start]:
                for states in segments:
                    known = states.get(start)
                    if known and known.state == "present" and _made_at(known) < update.time:
                        states[start] = known._replace(state="stale")

    def add_failures(self, runs: Iterable[RunStatus]) -> None:
        """The failed runs of the workflows that update it."""
        for run in runs:
            if (time := run.time.timestamp()) <= self._snapshot_time:
                continue
            period = period_of(run.partition, run.period, run.timezone or "UTC")
            for own in periods_updated(self._calendar, period, run.logical_time):
                known = self._known[own.segment].get(own.start) or _Known("missing", 0)
                has_updated = known.update and known.update.run_id == run.run_id
                if known.time < time and not has_updated:
                    failed = _Known("failed", time, known.update, run.run_id)
                    self._known[own.segment][own.start] = failed

    def listed(
        self, start: datetime | None, end: datetime | None, now: datetime
    ) -> list[PartitionDocument]:
        """In order of time, for each segment that is known. `end` is excluded.

        By default, from the first that is known to the last that has ended or is known.
        """
        if (start := start or self.first_start()) is None:
            return []
        last_known = self._calendar.holding(last).end if (last := self.last_start()) else start
        end = end or max(self._calendar.holding(now).start, last_known)
        segments = self.segments
        found: list[PartitionDocument] = []
        for period in self._calendar.touching(start, end) if start < end else ():
            name = str(period)
            for segment in segments:
                known = self._known.get(segment, {}).get(period.start)
                found.append(_document(f"{name}/{segment}" if segment else name, period, known))
            if len(found) > MOST_LISTED:
                raise UsageError(
                    f"That is over {MOST_LISTED:,} partitions. Narrow it with --from and --to."
                )
        return found

    @property
    def segments(self) -> list[str | None]:
        return sorted(self._known or [None], key=lambda each: each or "")

    def first_start(self) -> datetime | None:
        return min((min(own) for own in self._known.values() if own), default=None)

    def last_start(self) -> datetime | None:
        return max((max(own) for own in self._known.values() if own), default=None)

    def count(self, period: Period, segments: Iterable[str | None]) -> Counter[PartitionState]:
        known = (self._known.get(each, {}).get(period.start) for each in segments)
        return Counter(each.state if each else "missing" for each in known)

    def document(self, period: Period) -> PartitionDocument:
        return _document(str(period), period, self._known.get(period.segment, {}).get(period.start))

    def partitions_in(self, *states: PartitionState) -> set[str]:
        return {
            str(self._calendar.holding(start, segment))
            for segment, own in self._known.items()
            for start, known in own.items()
            if known.state in states
        }

    def snapshot(self, time: float) -> Snapshot:
        stretches: list[Stretch] = []
        for segment, states in self._known.items():
            for start, known in sorted(states.items()):
                first, end = start, self._calendar.holding(start).end
                last = stretches[-1] if stretches else None
                if last and (last.segment, last.end, last.state) == (segment, start, known.state):
                    first = stretches.pop().start
                stretches.append(Stretch(segment, first, end, known.state))
        return Snapshot(self._calendar, time, stretches)


def of_labels(updates: Sequence[PartitionUpdate]) -> list[PartitionDocument]:
    """With no period, nothing says which partitions there ought to be."""
    named = sorted((each.partition, each) for each in updates if each.partition)
    return [_document(name, None, _Known("present", each.time, each)) for name, each in named]


def _made_at(known: _Known) -> float:
    """A run may not have seen what changed after it started."""
    update = known.update
    return (
        (update.started_at or update.time) if update and update.time == known.time else known.time
    )


def _periods_of(
    updates: Iterable[PartitionUpdate], calendar: Calendar
) -> Iterator[tuple[Period, str | None, PartitionUpdate]]:
    """Each with its segment apart. A label from before the declaration is left out."""
    written: dict[str, Period] = {}  # so that a period is read once for all its segments
    for update in updates:
        name, _, segment = (update.partition or "").partition("/")
        if period := written.get(name):
            yield period, segment or None, update
            continue
        try:
            period = normalise(update.partition or "", calendar)
        except BadValue:
            continue
        if period.segment == segment and calendar.kind != "year":
            written[name] = period
        yield period, period.segment, update


def _document(partition: str, period: Period | None, known: _Known | None) -> PartitionDocument:
    update = known.update if known else None
    return PartitionDocument(
        partition,
        known.state if known else "missing",
        period.start if period else None,
        period.end if period else None,
        datetime.fromtimestamp(update.time, UTC) if update else None,
        (known.failed_run if known else None) or (update.run_id if update else None),
    )
