"""A real dispatcher and runner on the simulated clock, with the test as planner and task code."""

import asyncio
from contextlib import nullcontext
from random import Random

from msgspec.structs import replace

from headrace_dispatcher.service import dispatcher_service
from headrace_events.codec import encoding
from headrace_events.messages.attempts import (
    AttemptEnded,
    RunnerStatus,
    Successor,
    SuccessorReturned,
    TaskAssigned,
    TaskWithdrawn,
)
from headrace_events.processor.partitions import run_service
from headrace_model.policy import Limit, Rate
from headrace_runner.supervisor.runner import Runner
from tests.faults.simulation.cluster import Cluster
from tests.faults.simulation.fleet import SimulatedInstallation
from tests.faults.simulation.scheduler import Process, SimulatedLoop
from tests.support.cores import only
from tests.support.dispatching import attempt, ready
from tests.support.planning import success

SUCCESSORS = tuple(Successor(name, name, '{"task": {}, "facts": {}}') for name in "bcdefg")


class Played:
    """Also the runner's executor. `code` is given this and each TaskReady."""

    def __init__(self, code, tasks, seconds):
        self.messages, self.begun, self._code = [], [], code
        with asyncio.Runner(loop_factory=SimulatedLoop) as loop:
            loop.run(self._live(tasks, seconds))

    async def _live(self, tasks, seconds):
        cluster = Cluster(Random(0), 1, self._on_commit)
        dispatcher, self.runner = Process("dispatcher"), Process("runner")
        self.planner = SimulatedInstallation(cluster, Process("planner"))
        own = SimulatedInstallation(cluster, dispatcher)
        dispatcher.start(run_service(own, dispatcher_service(own), asyncio.Event()))
        runner = Runner(SimulatedInstallation(cluster, self.runner), executor=lambda *_: self)
        self.runner.start(runner.run(asyncio.Event()))
        await self.planner.publish(*tasks)
        await asyncio.sleep(seconds)
        dispatcher.kill()
        self.runner.kill()

    def _on_commit(self, deliveries):
        self.messages += [it for each in deliveries for it in encoding.decode_all(each)]

    def open(self, presence):
        return nullcontext()

    async def execute(self, ready, output, on_loaded):
        self.begun.append(ready.task)
        await self._code(self, ready, on_loaded)
        return success()


def test_statuses_do_not_list_all_shared_tasks_each_time_that_one_ends():
    async def code(played, ready, on_loaded):
        on_loaded()
        await asyncio.sleep(1 + int(ready.task[1:]) % 500 / 100)

    pool = (Limit("api", 500),)
    tasks = [ready(f"a{number}", is_shared=True, limits=pool) for number in range(520)]
    played = Played(code, tasks, seconds=9)
    assert len(only(AttemptEnded, played.messages)) == len(tasks)
    statuses = only(RunnerStatus, played.messages)
    assert sum(len(each.shared or ()) for each in statuses) < 10 * len(tasks)


def test_a_status_stays_small_while_shared_tasks_with_long_names_load():
    async def code(played, ready, on_loaded):
        await asyncio.sleep(60)

    pool = (Limit("api", None, rate=Rate(10_000, 3600)),)
    tasks = [ready(f"{number:a>200}", is_shared=True, limits=pool) for number in range(100)]
    played = Played(code, tasks, seconds=5)
    last = only(RunnerStatus, played.messages)[-1]
    assert len(last.loading) == len(tasks)
    assert len(played.planner.record(last).value) < 10 * len(tasks)


def test_lines_of_quick_tasks_are_not_reserved_only_to_be_returned():
    async def code(played, ready, on_loaded):
        await asyncio.sleep(0.001)

    line = ready("a", successors=SUCCESSORS)
    tasks = [replace(line, attempt=replace(line.attempt, run_id=f"r{at}")) for at in range(60)]
    played = Played(code, tasks, seconds=5)
    assert len(played.begun) > 6 * len(tasks)
    assert len(only(TaskAssigned, played.messages)) < 1.2 * len(tasks)


def test_a_successor_whose_claim_was_held_up_does_not_begin_after_a_cancel():
    async def code(played, ready, on_loaded):
        played.runner.refused_topics.add("task-events")
        asyncio.get_running_loop().call_later(3, played.runner.refused_topics.clear)
        # As the runner has gone on, the withdrawal of this task no longer stops anything.
        cancels.append(asyncio.create_task(played.planner.publish(TaskWithdrawn(attempt("a")))))

    cancels = []
    played = Played(code, [ready("a", successors=SUCCESSORS)], seconds=8)
    assert played.begun == ["a"]
    assert only(SuccessorReturned, played.messages) == [SuccessorReturned(attempt("a"))]
