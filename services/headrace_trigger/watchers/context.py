"""What a watcher knows of its trigger, and how it reaches the core."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from typing import TypeVar

from headrace_events.clock import is_misdated
from headrace_events.codec.schema_registry import SchemaRegistry
from headrace_events.config.secret_store import SecretStore
from headrace_events.messages.base import Message
from headrace_events.messages.trigger_inbox import SourceCaughtUp, SourceChecked
from headrace_events.processor.loop import Processor
from headrace_events.processor.step import Step, Table
from headrace_trigger.core.catching_up import ASKED

Row = TypeVar("Row")


class WatchContext:
    def __init__(self, processor: Processor, workflow: str, source: str, since: datetime) -> None:
        self.workflow = workflow
        self.source = source  # the trigger as text, by which messages name it
        self.since = since  # when the workflow was first deployed with this trigger
        self.secrets = SecretStore(processor.installation.settings)
        self.has_checked = asyncio.Event()  # `up` is ready only after each watcher's first check
        self.installation = processor.installation
        self.log = processor.log.bind(workflow=workflow)
        self._processor = processor
        self._error: str | None = ""  # unlike any real one, so that the first check is reported

    @cached_property
    def schema_registry(self) -> SchemaRegistry:
        """It outlasts a watcher that fails, as it remembers how long a schema has been missing."""
        return SchemaRegistry(self.installation.settings)

    def stored(self, table: Table[Row], key: str) -> Row | None:
        """A committed row of the core's state. Call it on the event loop only."""
        value = self._processor.state.get(table.prefix + key)
        return None if value is None else table.decode(value)

    def scan(self, table: Table[Row], prefix: str) -> Iterator[tuple[str, Row]]:
        """Committed rows, by what follows the prefix in their keys."""
        prefix = table.prefix + prefix
        for key, value in self._processor.state.scan(prefix):
            yield key.removeprefix(prefix), table.decode(value)

    def view(self) -> Step:
        """The core's state as of its last step, committed or not. Only for reading."""
        return Step(self._processor.machine, self._processor.now())

    async def hand_over(self, event: object) -> str | None:
        """Have the core handle it, and wait for the commit. Gives the reason if that failed."""
        return await self._processor.hand_over(event)

    async def next_commit(self, seconds: float) -> None:
        """Wait until the core's state may have changed, or at most this long."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._processor.next_commit()

    async def publish(self, *messages: Message) -> None:
        await self._processor.installation.publish(*messages)

    async def report_health(self, error: str | None = None) -> None:
        """Call after each check of the source. An error shows as the trigger's, until it clears."""
        if error != self._error:
            await self.publish(SourceChecked(self.workflow, self.source, error))
            self._error = error
        self.has_checked.set()

    def is_asked_to_catch_up(self, now: datetime) -> bool:
        """Whether a wait cannot end until every event that came before `now` is reported."""
        asked = self.stored(ASKED, f"{self.workflow}/{self.source}") or {}
        return any(it <= now or is_misdated(it, datetime.now(UTC)) for it in asked.values())

    async def report_caught_up(self, until: datetime) -> None:
        """Call once every event that the source had at `until` has been reported."""
        if self.is_asked_to_catch_up(until):
            await self.publish(SourceCaughtUp(self.workflow, self.source, until))
