"""What people and their programs do meanwhile. Like them, it sends again after an error."""

import asyncio
from functools import partial
from itertools import count

import msgspec
import structlog

from headrace_events import topics
from headrace_events.installation.catalog import Definition
from headrace_events.messages.operations import DiscardEvents, RepairRun, SetPaused
from headrace_events.messages.payloads import Blob, Payload
from headrace_events.messages.public import AssetUpdate
from headrace_events.messages.runs import CancelRun, Release, RunRequest
from headrace_events.messages.storage import Deployment
from headrace_runner.supervisor.outbox import retrying
from tests.faults.simulation import workload
from tests.faults.simulation.bus import LATEST_LANDING
from tests.faults.simulation.fleet import SimulatedInstallation
from tests.faults.simulation.scheduler import Process, moment


class Users:
    def __init__(self, cluster, promises):
        self._random = cluster.random
        self._promises = promises
        self._installation = SimulatedInstallation(cluster, Process("users"))
        self._numbers = count(1)
        self._releases = {}
        self.specs = list(workload.specs())

    async def act_at(self, second):
        await asyncio.sleep(second)
        match self._random.choice(["raw"] * 3 + ["rates"] * 3 + ["start", "deploy", "stop", "fix"]):
            case "start":
                release, id = self._releases["child"], f"manual-{next(self._numbers)}"
                request = RunRequest("child", id, release, moment(), Payload("[]"))
                for _ in range(self._random.randint(1, 2)):
                    await self._publish(request)
            case "deploy":
                await self.deploy()
            case "stop":
                await self.stop_one()
            case "fix":
                for run in self._one_run(lambda run: run.state == "failed"):
                    id = f"repair-{next(self._numbers)}"
                    await self._publish(RepairRun(id, run.workflow, "someone", run.run_id))
            case asset:
                await self.emit(asset, f"batch-{next(self._numbers)}")

    async def pause_at(self, second):
        """Sends a workflow a burst, pauses it, may discard what waits, and resumes it."""
        await asyncio.sleep(second)
        workflow, *assets = self._random.choice([("ingest", "raw"), ("report", "clean", "rates")])
        for asset in assets * 4:
            await self.emit(asset, f"batch-{next(self._numbers)}")
        await self.pause_briefly(workflow)

    async def stop_one(self, workflow=None):
        for run in self._one_run(lambda it: not it.state.ended and workflow in (None, it.workflow)):
            await self._publish(CancelRun(run.workflow, run.run_id, "Not wanted."))

    async def pause_briefly(self, workflow):
        await asyncio.sleep(self._random.uniform(0, 1))
        pause, tries = SetPaused("pause", workflow, "someone", paused=True), []
        await _until_done(lambda: tries.append(pause) or self._installation.publish(pause))
        if len(tries) > 1:  # the write that got no answer must not land after the resume
            await asyncio.sleep(LATEST_LANDING)
        await asyncio.sleep(self._random.uniform(0, 1))
        if self._random.random() < 0.5:
            await self._publish(DiscardEvents("discard", workflow, "someone"))
        await self._publish(SetPaused("resume", workflow, "someone", paused=False))

    def _one_run(self, suits):
        runs = [run for run in self._promises.runs.values() if suits(run)]
        return self._random.sample(runs, min(1, len(runs)))

    async def emit(self, asset, id):
        """To any partition, as a stranger's producer would, and now and then twice."""
        record = self._installation.record(AssetUpdate(asset, id))
        for _ in range(self._random.choice((1, 1, 2))):
            partition = self._random.choice(self._installation.partitions(topics.ASSET_UPDATES))
            records = [record._replace(partition=partition)]
            await _until_done(self._installation.bus.publish, records)

    async def deploy(self):
        version, installation = f"v{next(self._numbers)}", self._installation
        definitions = []
        for spec in self.specs:
            stored = await _until_done(installation.blobs.pack, msgspec.json.encode(spec), 1500)
            release = Release(f"{spec.name}-{version}", stored, Blob(version, version, 0, 0, 0))
            definitions.append(Definition(spec.name, release, spec.trigger))
            self._releases[spec.name] = release
        packed = Payload(msgspec.json.encode(definitions).decode())
        offsets = (0,) * installation.partition_count
        await self._publish(Deployment(version, moment(), "shop", True, "", packed, offsets))

    async def _publish(self, message):
        await _until_done(self._installation.publish, message)


def _until_done(call, *arguments):
    return retrying(partial(call, *arguments), structlog.get_logger(service="users"))
