"""The installation's variables, as of the moment that they are asked for."""

import asyncio
from typing import Any

import msgspec

from headrace_events import codec, topics
from headrace_events.bus.seam import Bus
from headrace_events.messages.operations import VariableSet
from headrace_events.records import Partition

_PARTITION = Partition(topics.VARIABLES.name, 0)


class Variables:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._values: dict[str, Any] = {}
        self._read_to = {_PARTITION: 0}
        self._reading = asyncio.Lock()

    async def current(self) -> dict[str, Any]:
        ends = await self._bus.ends([_PARTITION])
        async with self._reading:
            if self._read_to[_PARTITION] < ends[_PARTITION]:
                async with self._bus.read(self._read_to) as reader:
                    async for batch in reader.until(ends):
                        for _, message in codec.decode_public(batch):
                            self._apply(message)
                    self._read_to = reader.positions
        return dict(self._values)

    def _apply(self, message: object) -> None:
        match message:
            case VariableSet(name, None):
                self._values.pop(name, None)
            case VariableSet(name, str(value)):
                self._values[name] = msgspec.json.decode(value)
