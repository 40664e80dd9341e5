"""The real watcher of a polled source joined to the real core, with no bus between them."""

import asyncio
import json
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from headrace_events.config.secret_store import SecretStore
from headrace_events.config.settings import Settings
from headrace_events.system.aio import cancel_and_wait
from headrace_trigger.watchers.context import WatchContext
from headrace_trigger.watchers.polling import watch_polled
from tests.support.triggering import Triggering


class Polling:
    """Stands in for the watcher's context."""

    workflow = "flow"

    def __init__(self, trigger):
        self.core = Triggering(trigger)
        self.polled = trigger.formula.leaf
        self.source = str(self.polled)
        self.since = datetime.now(UTC)
        self.secrets = SecretStore(Settings())
        self.reports, self.events = [], []
        self._polls = asyncio.Queue()

    def stored(self, table, key):
        value = self.core.driver.state.get(table.prefix + key)
        return value and table.decode(value)

    async def publish(self, report):
        self.reports.append(report)
        self.core.driver.now = datetime.now(UTC)
        for request in self.core.send(report):
            self.events += json.loads(self.core.driver.unpack(request.events))

    async def report_health(self, error=None):
        self._polls.put_nowait(error)

    is_asked_to_catch_up = WatchContext.is_asked_to_catch_up
    report_caught_up = WatchContext.report_caught_up

    @asynccontextmanager
    async def watching(self):
        task = asyncio.create_task(watch_polled(self.polled, self))
        task.add_done_callback(self._polls.put_nowait)
        try:
            yield
        finally:
            await cancel_and_wait(task)
            await asyncio.sleep(0)
            self._polls = asyncio.Queue()

    async def polls(self, count):
        for _ in range(count):
            assert await self._polls.get() is None

    async def fired(self, count):
        """The data of every event, once there are this many and two more polls have passed."""
        while len(self.events) < count:
            await self.polls(1)
        await self.polls(2)
        return [event["data"] for event in self.events]
