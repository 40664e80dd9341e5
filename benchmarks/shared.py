"""5,000 shared tasks wait at once on a runner with four slots, each with a log and a timeout."""

import time

import psutil

from benchmarks.stage import stage

TASKS = 5000
MOST_MIB = 400
WORKFLOWS = f"""
    import asyncio

    arrived, released = [], asyncio.Event()

    @task(shared=True, timeout="10m")
    async def wait(number):
        print("I am", context().task)
        arrived.append(number)
        if len(arrived) == {TASKS}:
            await asyncio.to_thread(gate, "all")
            released.set()
        await released.wait()
        return number

    @workflow
    def waiting():
        wait.map(range({TASKS}))
"""


def measure():
    with stage() as site:
        gate, up = site.gate("all"), psutil.Process(site.up(WORKFLOWS, "--slots", 4).pid)
        began, run_id = time.monotonic(), site.client.start("waiting")
        gate.wait_for_task()
        seconds, processes = time.monotonic() - began, [up, *up.children(recursive=True)]
        mib = sum(each.memory_full_info().pss for each in processes) / 2**20
        finding = f"{TASKS:,} tasks are waiting after {seconds:.1f} s, in {mib:.0f} MiB"
        yield f"{finding} ({len(processes)} processes; under {MOST_MIB})", mib < MOST_MIB

        began = time.monotonic()
        gate.open()
        result = site.client.wait(run_id).tasks["wait"].result
        finding = f"all have ended {time.monotonic() - began:.1f} s after their release"
        yield finding, result == list(range(TASKS))
        lines = [(line.task, line.text) for line in site.client.logs(run_id)]
        own = sum(text == f"I am {task}" for task, text in lines)
        yield (
            f"{own:,} of {len(lines):,} lines are in their own task's log",
            own == len(lines) == TASKS,
        )
