"""The cost of an item in maps of 1,000, 10,000 and 100,000, and input past each limit."""

import time
from collections import Counter

import psutil

from benchmarks.stage import stage

# The small maps run on both sides of the large one, as a machine's speed drifts over minutes.
ORDER = (*[1_000] * 3, 10_000, 100_000, 10_000, *[1_000] * 3)
WORKFLOWS = """
    @task
    def numbers(count):
        return list(range(count))

    @task
    def double(number):
        return 2 * number

    @task
    def add_up(results):
        return sum(results)

    @workflow
    def fan(count: int):
        add_up(double.map(numbers(count)))

    @workflow
    def large_value():
        task(lambda: "x" * 2**24)()
"""
TOO_MANY_TASKS = "@workflow\ndef huge():\n    for _ in range(10**9): empty()"


def measure():
    with stage() as site:
        up = psutil.Process(site.up(WORKFLOWS, "--slots", 8).pid)
        site.client.start("fan", {"count": 200}, wait=True)  # warms the workers
        spent, items = Counter(), Counter()
        for size in ORDER:
            run = run_unobserved(site, "fan", count=size)
            assert run.tasks["add_up"].result == size * (size - 1)
            spent[size] += (run.ended_at - run.started_at).total_seconds()
            items[size] += size
        costs = {size: spent[size] / items[size] for size in items}
        for size, cost in costs.items():
            yield f"{size:,} items: {cost * 1000:.2f} ms each", True
        yield f"`up` then holds {up.memory_info().rss / 2**20:.0f} MiB", True
        ratio = max(costs.values()) / min(costs.values())
        yield f"the dearest item costs {ratio:.2f}x the cheapest (at most 1.5x)", ratio <= 1.5

        for workflow, params in (("fan", {"count": 100_001}), ("large_value", {})):
            run = run_unobserved(site, workflow, **params)
            seconds = (run.ended_at - run.started_at).total_seconds()
            yield f"failed in {seconds:.2f} s: {run.reason[:110]}", "past the limit" in run.reason
        site.define(TOO_MANY_TASKS, "huge.py")
        began = time.monotonic()
        message = site.cli("validate", site.project / "huge.py", status=2).stderr
        yield f"refused in {time.monotonic() - began:.1f} s: {message[:80]}", "limit" in message


def run_unobserved(site, workflow, **params):
    """History is read only afterwards, so that this process takes no core from the run."""
    statuses = site.client.watch(workflow)
    run_id = site.client.start(workflow, params)
    next(status for status in statuses if status.state in ("success", "failed"))
    return site.client.show(run_id)
