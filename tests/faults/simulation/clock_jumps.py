"""The clock jumps by hours, either way, and is judged by the simulation's true time."""

import asyncio
from datetime import timedelta
from functools import cache

from headrace import Asset, Every, sleep, workflow
from headrace_events.messages.public import CLOCK_JUMPED, Alert, RunStatus, TaskStatus
from headrace_events.messages.runs import RunRequest
from tests.faults.simulation import workload
from tests.faults.simulation.scheduler import moment, seconds, without_jumps
from tests.support.planning import build

NAP = timedelta(seconds=4)
_SLACK = timedelta(seconds=0.2)
_RECOVERY_SECONDS = 60


@workflow(on=Asset("nap"), max_concurrent_runs=10)
def napping():
    sleep(NAP)


@workflow(on=Every("3s"), max_concurrent_runs=10)
def ticking():
    sleep("1ms")


@cache
def specs():
    return [build(napping), build(ticking)]


async def jump_about(users, random, promises):
    """Brief jumps and lasting ones. In the end the clock is right, or stays ahead."""
    loop = asyncio.get_running_loop()
    for started in promises.clock.started.values():  # a first start has no reading to compare
        await started.wait()
    errors = [*random.choices((-1, 0, 1, 1, 24 * 3650), k=random.randint(1, 3)), 0]
    for number, hours in enumerate([*errors, *random.choice(([], [1]))]):
        await users.emit("nap", f"nap-{number}")
        await asyncio.sleep(random.uniform(0, random.choice((3, 20))))
        promises.seen["jumps of the clock"] += loop.clock_error != hours * 3600
        loop.clock_error = hours * 3600
    since, deadline = moment(), seconds() + _RECOVERY_SECONDS
    while not any(since < at <= moment() for at in promises.clock.ticks):
        if seconds() > deadline:
            promises.require(False, "a schedule goes on", f"no tick since {since}")
            break
        await asyncio.sleep(1)
    # Lastly a step back over ticks that have just run, when no timer that is judged spans it.
    await asyncio.sleep(2 * NAP.seconds)
    if all(run.state.ended or run.workflow == "ticking" for run in promises.runs.values()):
        loop.clock_error -= 7
        await asyncio.sleep(8)
    users.specs.remove(specs()[1])  # or the runs would never all have ended
    await users.deploy()


class ClockPromises:
    def __init__(self, promises):
        self.ticks = set()
        self.started = {"hurried": asyncio.Event(), "ticking": asyncio.Event()}
        self._promises = promises
        self._began = {}

    def on_message(self, message):
        match message:
            case Alert(state=state) if state == CLOCK_JUMPED:
                self._promises.seen["jumps reported"] += 1
            case RunRequest(workflow="ticking", skip_because=None, logical_time=at):
                self._promises.require(at not in self.ticks, "no tick runs twice", at)
                self.ticks.add(at)
                self.started["ticking"].set()
            case RunStatus(workflow="hurried", state="running"):
                self.started["hurried"].set()
                self._began[message.run_id] = without_jumps(message.time)
            case RunStatus(workflow="hurried") if "timed out" in (message.reason or ""):
                self._require_lasted(message, workload.RUN_TIMEOUT)
            case TaskStatus(workflow="napping", state="waiting"):
                self._began[message.run_id] = without_jumps(message.time)
            case TaskStatus(workflow="napping", state="success"):
                self._require_lasted(message, NAP)

    def _require_lasted(self, status, duration):
        lasted = without_jumps(status.time) - self._began[status.run_id]
        self._promises.require(lasted > duration - _SLACK, "a timer keeps its duration", status.id)
