"""Reads one runner's messages from the partition that it shares with others."""

from collections.abc import Callable

from headrace_events import topics
from headrace_events.bus.checked_reader import holds, read_checked
from headrace_events.bus.interface import LogChanged
from headrace_events.installation.installation import Installation
from headrace_events.messages.attempts import TaskAssigned
from headrace_events.messages.base import Message
from headrace_events.positions import Mark, mark_of
from headrace_events.records import Delivery
from headrace_model.errors import BadValue, NewerFormat


class Inbox:
    def __init__(
        self,
        installation: Installation,
        runner: str,
        on_messages: Callable[[list[Message]], None],
        on_unreadable: Callable[[Exception], None],
    ) -> None:
        self.offset = 0
        self._installation = installation
        self._partition = installation.partition_for(topics.TASK_ASSIGNED, runner)
        self._key = runner.encode()
        self._on_messages = on_messages
        self._on_unreadable = on_unreadable
        self._mark: Mark | None = None
        self._reread_before = self._last_assigned = 0

    async def skip_to_end(self) -> None:
        self.offset = (await self._installation.bus.ends([self._partition]))[self._partition]

    async def read(self, wait_seconds: float) -> None:
        """An inbox that has changed is read from its start. Sequence numbers tell what is new."""
        try:
            await self._read_on(wait_seconds)
        except LogChanged:
            self._reread_before = max(self._reread_before, self.offset)
            self.offset, self._mark = 0, None
            raise

    async def _read_on(self, wait_seconds: float) -> None:
        bus, partition = self._installation.bus, self._partition
        if self._mark and not await holds(bus, partition, self._mark):
            raise LogChanged(partition)
        async with read_checked(bus, {partition: self.offset}, {partition: self._mark}) as reader:
            while True:
                batch = await reader.read(wait_seconds)
                own = (each for each in batch if each.key == self._key)
                self._on_messages([it for each in own for it in self._new_in(each)])
                self.offset = reader.positions[partition]
                self._mark = mark_of(batch[-1]) if batch else self._mark

    def _new_in(self, delivery: Delivery) -> list[Message]:
        try:
            messages = self._installation.decode_all(delivery)
        except (NewerFormat, BadValue) as error:
            self._on_unreadable(error)
            return []
        new = []
        for message in messages:
            if isinstance(message, TaskAssigned):
                if (
                    delivery.offset < self._reread_before
                    and message.sequence <= self._last_assigned
                ):
                    continue
                self._last_assigned = message.sequence
            new.append(message)
        return new
