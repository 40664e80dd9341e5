"""A user's topic on the embedded bus. It has one partition, and exists once it is named."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack

from headrace_events import topics
from headrace_events.bus.embedded.log import Log
from headrace_events.bus.interface import Bus, Reader, UserTopic
from headrace_events.records import Delivery, Extent, Offsets, Partition, Record
from headrace_model.limits import MIB

_ENOUGH_RECORDS = 2000
_ENOUGH_BYTES = MIB


class LocalTopic(UserTopic):
    def __init__(self, bus: Bus, log: Log, name: str, reading: AsyncExitStack) -> None:
        self._bus = bus
        self._log = log
        self._topic = topics.local(name)
        self._partition = Partition(self._topic.name, 0)
        self._reading = reading
        self._reader: Reader | None = None

    async def extent(self) -> Extent:
        await self._create()
        ends = await self._bus.ends([self._partition])
        return Extent(None, {0: self._log.start(self._partition)}, {0: ends[self._partition]})

    async def generation(self) -> object:
        return None

    async def offsets_at(self, time: float) -> Offsets:
        ends = (await self.extent()).ends
        first = self._log.first_since(self._partition, time)
        return ends if first is None else {0: first}

    async def fetch(self, start: Offsets, seconds: float) -> tuple[list[Delivery], Offsets]:
        positions = {self._partition: start[0]}
        await self._create()
        if start[0] < self._log.start(self._partition):  # it has been pruned
            await asyncio.sleep(seconds)
            return [], start
        if self._reader is None or self._reader.positions != positions:
            await self._reading.aclose()
            self._reader = await self._reading.enter_async_context(self._bus.read(positions))
        records: list[Delivery] = []
        size = 0
        while batch := await self._reader.read(0 if records else seconds):
            records += batch
            size += sum(len(each.value or b"") for each in batch)
            if len(records) >= _ENOUGH_RECORDS or size >= _ENOUGH_BYTES:
                break
        return records, {0: self._reader.positions[self._partition]}

    async def report(self, group: str, offsets: Offsets) -> None:
        """This bus has no consumer groups."""

    async def produce(self, records: Sequence[tuple[bytes | None, bytes | None]]) -> None:
        await self._create()
        await self._bus.publish([Record(self._partition, key, value) for key, value in records])

    async def _create(self) -> None:
        if self._partition not in self._log.ids:
            await self._bus.create([self._topic], 1)
