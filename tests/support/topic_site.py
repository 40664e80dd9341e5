"""Topics that feed services in the test's own event loop. There is no runner."""

import asyncio
import json
from contextlib import asynccontextmanager

from structlog.testing import capture_logs

from headrace import AsyncClient
from headrace.bundles.archive import pack
from headrace.client.deploy.draft import Draft
from headrace.client.deploy.submissions import source_of
from headrace.history.local_copy import History
from headrace.loaders.project import LoadedProject
from headrace_events import topics
from headrace_events.bus import open_user_topic
from headrace_events.config.loading import load_settings
from headrace_events.installation.installation import connect
from headrace_server.wiring import Services
from tests.support.planning import build


async def eventually(look):
    """What an async function gives, once that is true. No event announces a lag."""
    while not (found := await look()):
        await asyncio.sleep(0.02)
    return found


class TopicSite:
    def __init__(self, folder, installation, history, client):
        self.installation = installation
        self.client = client
        self._folder = folder
        self._history = history

    @classmethod
    @asynccontextmanager
    async def open(cls, folder, bus, namespace):
        settings = load_settings(None, bus=bus, namespace=namespace, partitions=1)
        with capture_logs():
            async with (
                connect(settings, create=True) as installation,
                History.open(installation) as history,
                AsyncClient(bus, namespace) as client,
            ):
                yield cls(folder, installation, history, client)

    async def deploy(self, *workflows):
        specs, bundle = list(map(build, workflows)), pack(self._folder, [], None)
        loaded = LoadedProject(self._folder, specs, [], [], frozenset(), bundle)
        await self._history.catch_up(topics.DEPLOYMENTS)
        draft = Draft(loaded, source_of(self._folder, "shop"), self._history)
        return await draft.publish(self.installation, self._history)

    @asynccontextmanager
    async def serving(self):
        names = ("trigger", "planner", "dispatcher")
        async with Services.running(self.installation, names) as services:
            await services.ready()
            yield services

    async def fill(self, name, values):
        """As JSON, but for bytes, which are written as they are."""
        records = [
            (None, it) if isinstance(it, bytes) else (None, json.dumps(it).encode())
            for it in values
        ]
        bus, settings = self.installation.bus, self.installation.settings
        async with open_user_topic(bus, name, settings) as topic:
            await topic.produce(records)

    async def statuses(self, state, workflow="flow"):
        return [
            status
            async for _, status in self.installation.read_whole(topics.RUN_STATUS)
            if (status.workflow, status.state) == (workflow, state)
        ]

    async def data(self, count, state="queued", workflow="flow"):
        """That of the events of every run that has had this state, once there are `count`."""

        async def look():
            runs = await self.statuses(state, workflow)
            found = [event["data"] for run in runs for event in json.loads(run.events)]
            return found if len(found) >= count else None

        return await eventually(look)

    async def state(self, workflow="flow"):
        return next(it.live for it in await self.client.workflows() if it.name == workflow)

    async def lag(self, condition=lambda lag: lag.records == 0, workflow="flow"):
        """Of the workflow's first topic, once the condition holds."""

        async def look():
            state = await self.state(workflow)
            return state and state.topics and condition(state.topics[0]) and state.topics[0]

        return await eventually(look)

    async def alerts(self, state, count=1):
        async def look():
            alerts = self.installation.read_whole(topics.ALERTS)
            found = [each.reason async for _, each in alerts if each.state == state]
            return found if len(found) >= count else None

        return await eventually(look)
