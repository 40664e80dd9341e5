"""What one piece of work costs at N and at ten times N, in records, bytes and CPU time."""

import os
import time
import tracemalloc
from contextlib import contextmanager
from datetime import date, timedelta
from itertools import islice
from unittest import mock

import psutil

from benchmarks.stage import stage
from headrace import Client
from tests.support import counting

WORKFLOWS = """
    from headrace import approval

    @workflow
    def daily(): empty()

    @task
    def greet(): print("hello")

    @workflow
    def hello(): greet()

    @workflow(on=Asset("ask"), max_concurrent_runs=10_000)
    def waiting(): approval()

    @workflow(on=Asset("part") & Asset("fix") & Asset("go"), max_concurrent_runs=10_000)
    def partitions(): empty()

    @workflow(on=Asset("large") & Asset("all"))
    def gathering(): empty()

    @task
    def make(number): return f"{number:010}" * 2**20

    @workflow
    def values(count: int): make.map(numbers(count))

    @task
    def numbers(count): return list(range(count))
"""
HISTORY = ("run-status", "task-status", "task-logs", "actions")


@contextmanager
def spent_by(process, count):
    """Fills the dict with what the process spends on each of `count`."""
    costs, cpu, io = {}, sum(process.cpu_times()[:2]), process.io_counters()
    yield costs
    costs["µs"] = (sum(process.cpu_times()[:2]) - cpu) * 1e6 / count
    costs["KiB written"] = (process.io_counters().write_chars - io.write_chars) / 1024 / count


def await_statuses(statuses, state, count):
    assert len(list(islice((it for it in statuses if it.state == state), count))) == count


def cold_commands(site, up, count):
    """The run is the oldest of all."""
    run, first = site.client.start("hello", wait=True).id, date(1700, 1, 1)
    statuses = site.client.watch("daily")
    site.client.backfill("daily", first, first + timedelta(count - 1), concurrency=200)
    await_statuses(statuses, "success", count)
    site.client.show(run)  # as `up` would have caught up after a quiet moment
    commands = {
        "start": lambda it: it.acknowledged(it.start("hello"), None),
        "start --wait": lambda it: it.start("hello", wait=True),
        "show": lambda it: it.show(run),
        "logs": lambda it: list(it.logs(run)),
        "runs": lambda it: it.runs(),
        "why": lambda it: it.why(run),
    }
    del statuses  # or its reads would be counted
    for number, (name, command) in enumerate(commands.items()):
        cache = {"HEADRACE_CACHE_DIR": str(site.folder / f"cold-{number}")}
        with mock.patch.dict(os.environ, cache), counting.reads() as reads:
            began = time.process_time()
            with Client(site.bus, site.namespace) as client:
                command(client)
            costs = {"ms": (time.process_time() - began) * 1e3}
        costs["records of history"] = sum(reads.records[each] for each in HISTORY)
        yield f"`{name}` with no cache, after N runs", costs


def active_runs(site, up, count):
    statuses, timed = site.client.watch("waiting", tasks=True), 200
    for _ in range(count):
        site.client.emit("ask")
    await_statuses(statuses, "waiting", count)
    with spent_by(up, timed) as costs:
        for _ in range(timed):
            site.client.emit("ask")
            await_statuses(statuses, "waiting", 1)
    yield "starting a run, with N active", costs


def released_partitions(site, up, count):
    for number in range(count):
        site.client.emit("part", partition=f"p{number}")
    site.client.why("partitions")
    with spent_by(up, count) as costs:
        for _ in range(count):
            site.client.emit("fix")
        assert len(site.client.pending("partitions")) == 2 * count
    yield "an update with no partition, while N partitions wait", costs
    statuses = site.client.watch("partitions")
    with spent_by(up, count) as costs:
        site.client.emit("go")
        await_statuses(statuses, "success", count)
    yield "each of N partitions released together, with N events to cite", costs


def large_updates(site, up, count):
    for number in range(count):
        site.client.emit("large", f"{number:010}" * 10_000)
    while site.client.workflows()[1].live.pending < count:
        pass
    with spent_by(up, 100) as costs:
        for _ in range(100):
            assert "waits for" in site.client.why("gathering")
    yield "`why`, with N updates of 100 KB pending", {"µs": costs["µs"]}
    statuses = site.client.watch("gathering")
    with spent_by(up, count) as costs:
        site.client.emit("all")
        await_statuses(statuses, "success", 1)
        while site.client.pending("gathering"):
            pass
    yield "releasing each of N updates of 100 KB", costs


def large_values(site, up, count):
    run = site.client.start("values", {"count": count})
    site.client.wait(run, large_values=False)
    tracemalloc.start()
    site.client.show(run, large_values=False)  # as the command does
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    yield "`show` of a run that passed N values of 10 MiB", {"MiB held": peak / 2**20}


def costs_of(scenario, count):
    with stage() as site:
        return dict(scenario(site, psutil.Process(site.up(WORKFLOWS).pid), count))


def measure():
    for scenario, count in (
        (cold_commands, 500),
        (active_runs, 200),
        (released_partitions, 100),
        (large_updates, 100),
        (large_values, 1),
    ):
        few, many = costs_of(scenario, count), costs_of(scenario, 10 * count)
        for subject, costs in few.items():
            pairs = {unit: (cost, many[subject][unit]) for unit, cost in costs.items()}
            figures = [
                f"{one:,.0f} and {other:,.0f} {unit}" for unit, (one, other) in pairs.items()
            ]
            # Costs under 20 of their unit are too small to compare.
            yield (
                f"{subject}, at {count:,} and {10 * count:,}: {'; '.join(figures)}",
                all(other <= max(2 * one, 20) for one, other in pairs.values()),
            )
