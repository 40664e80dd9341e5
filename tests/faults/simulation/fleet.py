"""The real services and runners, each in a simulated process. Only task code is played."""

import asyncio
import os
from contextlib import nullcontext
from datetime import timedelta
from functools import partial
from itertools import count
from pathlib import Path

from headrace_dispatcher.service import dispatcher_service
from headrace_events.clock import Reading
from headrace_events.config.settings import Settings
from headrace_events.installation.installation import STORAGE_FORMAT, Installation
from headrace_events.messages.storage import InstallationCreated
from headrace_events.processor.partitions import run_service
from headrace_planner.service import PLANNER
from headrace_runner.supervisor.runner import Runner
from headrace_trigger.service import trigger_service
from tests.faults.simulation import claims, deferrable_task, workload
from tests.faults.simulation.bus import SimulatedBus
from tests.faults.simulation.rates import RatePromise
from tests.faults.simulation.scheduler import Process, moment, seconds

LEASE_SECONDS = 5
SLOTS = 2
SERVICES = {
    "trigger": trigger_service,
    "planner": lambda installation: PLANNER,
    "dispatcher": dispatcher_service,
}
_SETTINGS = Settings(lease=timedelta(seconds=LEASE_SECONDS), slots=SLOTS, queues=("default",))


class SimulatedInstallation(Installation):
    def __init__(self, cluster, process):
        identity = InstallationCreated("simulated", STORAGE_FORMAT, cluster.partitions)
        super().__init__(SimulatedBus(cluster, process), _SETTINGS, identity)
        self._machine = "shared" if cluster.is_one_machine else process.name
        self._skew = cluster.random.uniform(-0.02, 0.02)

    def now(self):
        return moment(self._skew)

    def read_clock(self):
        return Reading(self.now(), seconds(), self._machine)

    def cache_folder(self):
        return Path(os.devnull)  # in which a runner can keep nothing


class PlayedExecutor:
    def __init__(self, fleet):
        self._fleet = fleet
        self.runner = None

    def __call__(self, installation, responder, deferrals, log):
        self._responder, self._deferrals = responder, deferrals
        return self

    def open(self, presence):
        return nullcontext()

    def clean_up(self, bundles_in_use):
        pass

    async def execute(self, ready, output, on_loaded):
        if ready.has_rate:
            await asyncio.sleep(self._fleet.cluster.random.choice((0, 0.1, 1.5)))  # it loads
            self._fleet.rate_promise.on_start(ready, self.runner)
        on_loaded()
        work = partial(self._work_in_a_slot, ready)
        if ready.attempt.node == "job":
            return await deferrable_task.play(
                ready, self._deferrals, self._responder, work, self._fleet
            )
        await work("execute")
        return workload.result_of(ready)

    async def _work_in_a_slot(self, ready, method):
        random, promises = self._fleet.cluster.random, self._fleet.promises
        promises.on_task_begins(ready, self.runner, method)
        longest = random.choice((0.01, 0.1, 0.5, 1, 6))
        if ready.attempt.workflow == "relay" and random.random() < 0.9:
            longest = claims.QUICK_SECONDS
        try:
            await asyncio.sleep(longest * random.random())
        finally:
            promises.on_task_ends(ready)


class Fleet:
    def __init__(self, cluster, promises, runners):
        self.cluster = cluster
        self.promises = promises
        self.rate_promise = RatePromise(promises, runners)
        self.processes = []
        self.least_wait = 0  # the seconds that a deferred task waits
        self._runners = runners
        self._numbers = count(1)

    @property
    def living(self):
        return [each for each in self.processes if not (each.is_dead or each.task.done())]

    def start(self, role):
        process = Process(f"{role}-{next(self._numbers)}")
        process.role = role
        installation = SimulatedInstallation(self.cluster, process)
        if role == "runner":
            executor = PlayedExecutor(self)
            process.runner = Runner(installation, executor=executor)
            executor.runner = process.runner.id
            self._runners[executor.runner] = process
            process.start(process.runner.run(asyncio.Event()))
        else:
            process.start(run_service(installation, SERVICES[role](installation), asyncio.Event()))
        self.processes.append(process)
