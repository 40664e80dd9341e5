"""A small compacted topic, read as a mapping that is made from the latest message of each key."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

from headrace_events.bus.checked_reader import holds
from headrace_events.bus.interface import Bus
from headrace_events.codec import encoding
from headrace_events.messages.base import Message
from headrace_events.positions import Mark, mark_of
from headrace_events.records import Partition
from headrace_events.topics import Topic

Value = TypeVar("Value")


class CompactedTopic(Generic[Value]):
    def __init__(
        self, bus: Bus, topic: Topic, values_in: Callable[[Iterable[Any]], dict[str, Value]]
    ) -> None:
        self._bus = bus
        self._partition = Partition(topic.name, 0)
        self._values_in = values_in
        self._latest: dict[str, Message] = {}
        self._values: dict[str, Value] = {}
        self._read_to = {self._partition: 0}
        self._last: Mark | None = None
        self._reading = asyncio.Lock()

    async def current(self) -> dict[str, Value]:
        """As of the moment that they are asked for."""
        ends = await self._bus.ends([self._partition])
        async with self._reading:
            if self._read_to != ends:
                if self._last and not await holds(self._bus, self._partition, self._last):
                    self._latest, self._read_to, self._last = {}, {self._partition: 0}, None
                async with self._bus.read(self._read_to) as reader:
                    async for batch in reader.until(ends):
                        self._latest |= {
                            it.record_key: it for _, it in encoding.decode_public(batch)
                        }
                        self._last = mark_of(batch[-1]) if batch else self._last
                    self._values = self._values_in(self._latest.values())
                    self._read_to = reader.positions
        return dict(self._values)
