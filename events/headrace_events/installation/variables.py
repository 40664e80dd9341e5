"""The installation's variables, as of the moment that they are asked for."""

from typing import Any

import msgspec

from headrace_events import topics
from headrace_events.bus.interface import Bus
from headrace_events.installation.compacted_topic import CompactedTopic
from headrace_events.messages.operations import VariableSet


class Variables:
    def __init__(self, bus: Bus) -> None:
        self._topic = CompactedTopic(bus, topics.VARIABLES)
        self._messages: object = None
        self._values: dict[str, Any] = {}

    async def current(self) -> dict[str, Any]:
        if (messages := await self._topic.messages()) != self._messages:
            self._messages = messages
            self._values = {
                each.name: msgspec.json.decode(each.value)
                for each in messages
                if isinstance(each, VariableSet) and each.value is not None
            }
        return dict(self._values)
