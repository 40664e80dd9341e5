"""On three brokers, with each service in its own process, two copies of one share its work."""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from benchmarks.stage import stage
from tests.support.kafka import Broker

WORKFLOWS, ITEMS, EVENTS = 40, 4, 600
COPIED = ("trigger", "planner", "runner")
SERVICES = (*COPIED, *COPIED, "dispatcher", "notifier")
# Workflows are hashed onto four partitions, so two copies' shares are not even.
LEAST_SHARE = 0.25
_IDLE_SECONDS = 3
SOURCE = f"""
    @task
    def stamp(item):
        mark(item)

    def fan():
        stamp.map(list(range({ITEMS})))

    for number in range({WORKFLOWS}):
        workflow(fan, name=f"fan_{{number}}", on=Asset(f"asset_{{number}}"), max_concurrent_runs=8)
"""


def measure():
    with (
        tempfile.TemporaryDirectory() as folder,
        Broker(Path(folder), brokers=3) as brokers,
        stage(brokers.address) as site,
    ):
        site.define(SOURCE)
        site.cli("deploy", site.project)
        processes = [
            psutil.Process(each.pid) for each in site.serve(*SERVICES, env={"HEADRACE_SLOTS": "32"})
        ]

        def cpu_seconds_during(work):
            began, before = time.monotonic(), [sum(it.cpu_times()[:2]) for it in processes]
            work()
            used = [
                sum(it.cpu_times()[:2]) - was for it, was in zip(processes, before, strict=True)
            ]
            return used, time.monotonic() - began

        _run(site, WORKFLOWS)
        time.sleep(_IDLE_SECONDS)  # the copies settle who owns which partition
        idle, idle_seconds = cpu_seconds_during(lambda: time.sleep(_IDLE_SECONDS))
        busy, seconds = cpu_seconds_during(lambda: _run(site, EVENTS))

    yield f"{EVENTS:,} events ran {EVENTS * ITEMS:,} tasks in {seconds:.1f} s", True
    # What a copy would have used with no work at all is not its share of the work.
    net = [max(0, b - i * seconds / idle_seconds) for b, i in zip(busy, idle, strict=True)]
    for service in COPIED:
        copies = [used for name, used in zip(SERVICES, net, strict=True) if name == service]
        shares = [used / sum(copies) for used in copies]
        finding = f"{service}: {' and '.join(f'{it:.0%}' for it in shares)} of {sum(copies):.1f} s"
        yield f"{finding} of CPU (each at least {LEAST_SHARE:.0%})", min(shares) >= LEAST_SHARE


def _run(site, events):
    tasks, deadline = len(site.marks()) + events * ITEMS, time.monotonic() + 300
    with ThreadPoolExecutor(32) as pool:
        list(pool.map(site.client.emit, (f"asset_{n % WORKFLOWS}" for n in range(events))))
    while len(site.marks()) < tasks:
        assert time.monotonic() < deadline, "The runs did not finish."
        time.sleep(0.1)
    assert len(site.marks()) == tasks, "A task ran twice."
