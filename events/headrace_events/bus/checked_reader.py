"""Reading that notices when a log is no longer the one that was read so far."""

from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager

from headrace_events.bus.interface import Bus, LogChanged, Reader
from headrace_events.positions import Mark, mark_of
from headrace_events.records import Delivery, Partition, Positions


async def holds(bus: Bus, partition: Partition, mark: Mark) -> bool:
    """Whether the record is where it was, or has been trimmed. Compaction counts as a loss."""
    if found := await bus.stored(partition, mark.offset, mark.offset + 1):
        return mark_of(found[0]) == mark
    return (await bus.starts([partition]))[partition] > mark.offset


@asynccontextmanager
async def read_checked(
    bus: Bus,
    start: Positions,
    marks: Mapping[Partition, Mark | None] | None = None,
    group: str | None = None,
) -> AsyncIterator[Reader]:
    """Raises LogChanged rather than repeat or skip records. `marks` are of those before `start`."""
    async with bus.read(start, group) as reader:
        yield _CheckedReader(bus, reader, marks or {})


class _CheckedReader(Reader):
    def __init__(self, bus: Bus, reader: Reader, marks: Mapping[Partition, Mark | None]) -> None:
        self.positions = dict(reader.positions)
        self._bus = bus
        self._reader = reader
        self._marks = marks
        self._last: dict[Partition, Delivery] = {}

    async def read(self, seconds: float) -> list[Delivery]:
        batch = await self._reader.read(seconds)
        for partition in self._reader.take_interrupted():
            if not await self._is_unchanged(partition, batch):
                raise LogChanged(partition)
        for partition, offset in self._reader.positions.items():
            if offset < self.positions[partition]:
                raise LogChanged(partition)
        self.positions |= self._reader.positions
        for each in batch:
            self._last[each.partition] = each
        return batch

    async def _is_unchanged(self, partition: Partition, batch: list[Delivery]) -> bool:
        position, last = self.positions[partition], self._last.get(partition)
        if any(each.partition == partition and each.offset < position for each in batch):
            return False
        mark = mark_of(last) if last else self._marks.get(partition)
        if mark and not await holds(self._bus, partition, mark):
            return False
        return position <= (await self._bus.ends([partition]))[partition]

    def read_early(self, partitions: Collection[Partition], changelog: Partition) -> None:
        self._reader.read_early(partitions, changelog)

    async def report(self, positions: Positions, note: str = "") -> None:
        await self._reader.report(positions, note)
