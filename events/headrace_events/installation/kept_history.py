"""What outlives pruning, on a compacted topic.

A topic can be cut only from its start. So an old record that is still needed is first copied
here, and a reader that starts before the cut is given it again, at the offset that it had.
"""

from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping
from itertools import islice
from typing import Any

from msgspec import msgpack

from headrace_events import topics
from headrace_events.bus.interface import Bus, LogChanged, Reader
from headrace_events.records import Delivery, Partition, Positions, Record

PARTITION = Partition(topics.KEPT_HISTORY.name, 0)
RECORDS = "record/"
_ENTRIES_PER_PUBLISH = 500
# A header that another program wrote may have no value.
_decode_origin: Callable[[bytes], Any] = msgpack.Decoder(
    tuple[Partition, int, bytes | None, list[tuple[str, bytes | None]], float]
).decode


class Overtaken(LogChanged):
    """Records were pruned after a reader had read some, and before it had read those."""

    def __init__(self, partition: Partition, start: int) -> None:
        super().__init__(partition)
        self.partition = partition
        self.start = start


async def entries(
    bus: Bus, prefix: str, end: int | None = None
) -> AsyncIterator[tuple[str, Delivery]]:
    """Oldest first. A later entry replaces one with the same key, or with no value deletes it."""
    end = (await bus.ends([PARTITION]))[PARTITION] if end is None else end
    async with bus.read({PARTITION: 0}) as reader:
        async for batch in reader.until({PARTITION: end}):
            for entry in batch:
                if entry.offset < end and (key := (entry.key or b"").decode()).startswith(prefix):
                    yield key, entry


async def values(bus: Bus, prefix: str) -> dict[str, bytes]:
    latest = {key: entry.value async for key, entry in entries(bus, prefix)}
    return {key: value for key, value in latest.items() if value is not None}


async def write(bus: Bus, changes: Mapping[str, bytes | None]) -> None:
    """In order."""
    records = (Record(PARTITION, key.encode(), value) for key, value in changes.items())
    while some := list(islice(records, _ENTRIES_PER_PUBLISH)):
        await bus.publish(some)


async def keep(bus: Bus, records: Iterable[Delivery]) -> None:
    copies = [
        Record(
            PARTITION,
            f"{_prefix(partition)}{offset}".encode(),
            value,
            [("origin", msgpack.encode((partition, offset, key, headers, appended_at)))],
        )
        for partition, offset, key, value, headers, appended_at in records
    ]
    if copies:
        await bus.publish(copies)


def original(entry: Delivery) -> Delivery:
    partition, offset, key, headers, time = _decode_origin(dict(entry.headers)["origin"])
    return Delivery(partition, offset, key, entry.value, headers, time)


def _prefix(partition: Partition) -> str:
    return f"{RECORDS}{partition.topic}/{partition.number}/"


class WithKept(Reader):
    """Gives the records that were kept, where `reader` skips those that were trimmed."""

    def __init__(
        self, bus: Bus, reader: Reader, of: Collection[Partition], has_read: Positions | None = None
    ) -> None:
        """If the caller says how far it `has_read`, records that it has missed raise Overtaken."""
        self.positions = dict(reader.positions)
        self._bus = bus
        self._reader = reader
        self._of = of
        self._has_read = has_read

    async def read(self, seconds: float) -> list[Delivery]:
        batch = await self._reader.read(seconds)
        if moved := [it for it in self._of if self._reader.positions[it] > self.positions[it]]:
            batch = await self._with_gaps_filled(batch, moved)
        self.positions |= self._reader.positions
        return batch

    async def _with_gaps_filled(
        self, batch: list[Delivery], moved: list[Partition]
    ) -> list[Delivery]:
        for partition in moved:
            before, after = self.positions[partition], self._reader.positions[partition]
            offsets = {each.offset for each in batch if each.partition == partition}
            if len(offsets) == after - before:
                continue
            start = (await self._bus.starts([partition]))[partition]
            if start <= min(set(range(before, before + len(offsets) + 1)) - offsets):
                continue  # the gaps are only what transactions leave
            if self._has_read and 0 < max(before, self._has_read[partition]) < start:
                raise Overtaken(partition, start)
            latest = {key: it async for key, it in entries(self._bus, _prefix(partition))}
            kept = [original(each) for each in latest.values() if each.value is not None]
            batch += [it for it in kept if before <= it.offset < after and it.offset not in offsets]
            # The sort is stable, so the other partitions' records stay in their order.
            batch.sort(key=lambda each: each.offset if each.partition == partition else after)
        return batch

    async def report(self, positions: Positions, note: str = "") -> None:
        await self._reader.report(positions, note)
