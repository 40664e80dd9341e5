"""How far a workflow has read a topic, and what follows when the topic loses records."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from headrace_events.installation.catalog import TopicStart
from headrace_events.messages.public import Alert
from headrace_events.processor.step import Step, Table
from headrace_events.records import Extent, Offsets
from headrace_model.names import derive_id

_MINUTES_OF_RATE = 5


class Mark(NamedTuple):
    """Enough of a record to tell whether its offset holds another one later."""

    offset: int
    time: float
    checksum: int


class Unread(NamedTuple):
    """The records of one hot key that were passed in one partition."""

    first: int
    end: int
    records: int


class Position(Struct, frozen=True, omit_defaults=True):
    topic_id: str | None = None
    offsets: Offsets = {}
    ends: Offsets = {}  # as last seen
    last_read: dict[int, Mark] = {}
    set_aside: dict[str, dict[int, Unread]] = {}  # by key and partition
    set_aside_by: str | None = None  # the expression that gave those keys
    lately_read: dict[int, int] = {}  # how many records, by the minute of steady time

    def having_read(self, records: int, now: datetime) -> "Position":
        counts, minute = self._counts_at(now), int(now.timestamp() // 60)
        return replace(self, lately_read=counts | {minute: counts.get(minute, 0) + records})

    def read_per_minute(self, now: datetime) -> float:
        """Over this minute so far, and the four before it."""
        minutes = _MINUTES_OF_RATE - 1 + now.timestamp() % 60 / 60
        return sum(self._counts_at(now).values()) / minutes

    def _counts_at(self, now: datetime) -> dict[int, int]:
        forgotten = now.timestamp() // 60 - _MINUTES_OF_RATE
        return {minute: count for minute, count in self.lately_read.items() if minute > forgotten}

    @property
    def read_up_to(self) -> datetime | None:
        """The time of the last record read, in the partition that is furthest behind."""
        behind = (
            it for n, it in self.last_read.items() if self.ends.get(n, 0) > self.offsets.get(n, 0)
        )
        return min((datetime.fromtimestamp(each.time, UTC) for each in behind), default=None)

    def unread(self) -> Iterator[tuple[str, int, Unread]]:
        for key, partitions in self.set_aside.items():
            for number, unread in partitions.items():
                yield key, number, unread

    @property
    def lag(self) -> int:
        """As in Kafka's own tools, the offsets of transactions' markers count too."""
        ahead = sum(max(0, end - self.offsets.get(n, 0)) for n, end in self.ends.items())
        return ahead + sum(unread.records for *_, unread in self.unread())

    @property
    def consumed(self) -> Offsets:
        """No record before these offsets is needed any more."""
        offsets = dict(self.offsets)
        for _, number, unread in self.unread():
            offsets[number] = min(offsets[number], unread.first)
        return offsets


class FromWatcher(Struct, frozen=True):
    """A topic's watcher hands these to its own processor, so they are never on the bus."""

    workflow: str
    source: str
    since: datetime

    @property
    def row(self) -> str:
        return f"{self.workflow}/{self.source}"


class TopicChecked(FromWatcher, frozen=True):
    extent: Extent | None
    start: TopicStart | None = None  # if there is no position yet
    # For each partition that has lost the last record read, the first record that is newer.
    cut_to: Offsets = {}
    discard: str | None = None  # a request that was made before the watcher looked


POSITIONS = Table("topic", Position)  # workflow/source


def on_checked(step: Step, checked: TopicChecked) -> None:
    position = step.get(POSITIONS, checked.row)
    if position is None:
        assert checked.start
        position = Position(checked.start.topic_id, checked.start.offsets)
    if extent := checked.extent:
        if position.topic_id and extent.id and extent.id != position.topic_id:
            alert(
                step,
                checked,
                "The topic was deleted and made again, and is now read from its start. At least "
                f"{_records(position.lag)} of the old one had not been read.",
            )
            position = Position()
        elif checked.cut_to:
            position = _go_back(step, checked, position)
        position = _pass_expired(step, checked, position, extent)
        position = replace(position, topic_id=extent.id or position.topic_id, ends=extent.ends)
    step.put(POSITIONS, checked.row, position)


def _go_back(step: Step, checked: TopicChecked, position: Position) -> Position:
    cut_to = checked.cut_to
    moves = [f"partition {n} from {position.offsets[n]:,} to {at:,}" for n, at in cut_to.items()]
    alert(
        step,
        checked,
        "The topic no longer has the last records that were read from it, as after a restore or "
        "the loss of a broker's disk. Reading goes on with the first record that has a later "
        f"timestamp, which moves {', '.join(moves[:10])}. If timestamps are out of order there, "
        "check for records that were missed or read twice.",
    )
    last_read = {n: mark for n, mark in position.last_read.items() if n not in cut_to}
    position = replace(position, offsets=position.offsets | cut_to, last_read=last_read)
    kept = {
        (key, n): unread._replace(end=min(unread.end, cut_to[n]))
        for key, n, unread in position.unread()
        if n in cut_to
    }
    return with_unread(step, checked, position, kept)


def _pass_expired(step: Step, checked: FromWatcher, position: Position, extent: Extent) -> Position:
    """A partition that is new begins at 0, so what it has already lost is counted too."""
    offsets = {n: max(position.offsets.get(n, 0), start) for n, start in extent.starts.items()}
    if lost := sum(at - position.offsets.get(n, 0) for n, at in offsets.items()):
        alert(
            step,
            checked,
            f"{_records(lost)} left the topic unread, by retention or deletion. Reading goes on "
            "with the oldest that is left. Raise the topic's retention, or lower its lag.",
        )
    kept = {
        (key, n): unread._replace(first=max(unread.first, extent.starts.get(n, 0)))
        for key, n, unread in position.unread()
    }
    return with_unread(step, checked, replace(position, offsets=position.offsets | offsets), kept)


def with_unread(
    step: Step, read: FromWatcher, position: Position, changes: dict[tuple[str, int], Unread]
) -> Position:
    """Those that have reached their end are dropped, with an alert if records were not found."""
    set_aside: dict[str, dict[int, Unread]] = {}
    lost = 0
    for (key, number), unread in ({(k, n): it for k, n, it in position.unread()} | changes).items():
        if unread.first < unread.end:
            set_aside.setdefault(key, {})[number] = unread
        else:
            lost += max(0, unread.records)
    if lost:
        alert(
            step,
            read,
            f"{_records(lost)} of keys with many queued runs left the topic unread, by retention, "
            "compaction or deletion.",
        )
    by = position.set_aside_by if set_aside else None
    return replace(position, set_aside=set_aside, set_aside_by=by)


def alert(step: Step, about: FromWatcher, reason: str) -> None:
    id = derive_id(about.row, step.now, reason)
    step.emit(Alert(id, step.now, about.workflow, "records_lost", reason, triggers=(about.source,)))


def _records(count: int) -> str:
    return f"{count:,} {'record' if count == 1 else 'records'}"
