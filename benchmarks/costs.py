"""The CPU time and the bytes that a task costs each service on Kafka, in a map and as a run."""

import tempfile
from pathlib import Path

import psutil

from benchmarks import race
from benchmarks.maps import WORKFLOWS, run_unobserved
from benchmarks.stage import stage
from tests.support.kafka import Broker

ITEMS = 5_000
SERVICES = ("trigger", "planner", "dispatcher", "notifier", "runner")
# The dispatcher has one partition, and a workflow has one planner. These bound a cluster's rate.
MOST_MS = {"dispatcher": 0.1, "planner": 0.25}
MOST_KB = 1.5


def measure():
    with (
        tempfile.TemporaryDirectory() as folder,
        Broker(Path(folder)) as broker,
        stage(broker.address) as site,
    ):
        site.define(WORKFLOWS.replace("def fan", "def wide_map"))
        race.write_workflows(site)
        site.cli("deploy", site.project)
        served = site.serve(*SERVICES, env={"HEADRACE_SLOTS": "32"})
        processes = [psutil.Process(each.pid) for each in served]

        def spent():
            logs = Path(folder).glob(f"node-1/data/{site.namespace}.*/*.log")
            seconds = [sum(each.cpu_times()[:2]) for each in processes]
            return *seconds, sum(log.stat().st_size for log in logs)

        def cost_of_each(before, count):
            *seconds, size = ((b - a) / count for a, b in zip(before, spent(), strict=True))
            return {name: it * 1000 for name, it in zip(SERVICES, seconds, strict=True)}, size / 1e3

        run_unobserved(site, "wide_map", count=500)
        before, run = spent(), run_unobserved(site, "wide_map", count=ITEMS)
        ms, kb = cost_of_each(before, ITEMS)
        assert run.state == "success", run.reason
        for name in SERVICES[1:]:
            most = MOST_MS.get(name)
            target = f" (at most {most})" if most else ""
            yield f"{name}: {ms[name]:.3f} ms a task{target}", not most or ms[name] <= most
        yield f"the topics, on disk: {kb:.2f} kB a task (at most {MOST_KB})", kb <= MOST_KB

        before = spent()
        race.Track(site, served[0]).stream_rate()
        ms, kb = cost_of_each(before, race.STREAM)
        times = ", ".join(f"{name} {each:.2f} ms" for name, each in ms.items())
        yield f"an event and its run of one task: {times}; {kb:.1f} kB", True
