"""A small compacted topic, read as the latest message of each key."""

import asyncio

from headrace_events.bus.interface import Bus
from headrace_events.codec import encoding
from headrace_events.messages.base import Message
from headrace_events.records import Partition
from headrace_events.topics import Topic


class CompactedTopic:
    def __init__(self, bus: Bus, topic: Topic) -> None:
        self._bus = bus
        self._partition = Partition(topic.name, 0)
        self._messages: dict[str, Message] = {}
        self._read_to = {self._partition: 0}
        self._reading = asyncio.Lock()

    async def messages(self) -> list[Message]:
        """As of the moment that they are asked for."""
        ends = await self._bus.ends([self._partition])
        async with self._reading:
            if self._read_to[self._partition] < ends[self._partition]:
                async with self._bus.read(self._read_to) as reader:
                    async for batch in reader.until(ends):
                        self._messages |= {it.key: it for _, it in encoding.decode_public(batch)}
                    self._read_to = reader.positions
        return list(self._messages.values())
