"""The CPU time and the bytes that a task costs each service on Kafka, in a wide map."""

import tempfile
from pathlib import Path

import psutil

from benchmarks.maps import WORKFLOWS, run_unobserved
from benchmarks.stage import stage
from tests.support.kafka import Broker

ITEMS = 5_000
SERVICES = ("planner", "dispatcher", "notifier", "runner")


def measure():
    with (
        tempfile.TemporaryDirectory() as folder,
        Broker(Path(folder)) as broker,
        stage(broker.address) as site,
    ):
        site.define(WORKFLOWS)
        site.cli("deploy", site.project)
        served = site.serve(*SERVICES, env={"HEADRACE_SLOTS": "32"})
        processes = [psutil.Process(each.pid) for each in served]

        def spent():
            logs = Path(folder).glob(f"node-1/data/{site.namespace}.*/*.log")
            seconds = [sum(each.cpu_times()[:2]) for each in processes]
            return *seconds, sum(log.stat().st_size for log in logs)

        run_unobserved(site, "fan", count=500)
        before, run, after = spent(), run_unobserved(site, "fan", count=ITEMS), spent()
        *seconds, size = ((late - early) / ITEMS for early, late in zip(before, after, strict=True))
        for name, each in zip(SERVICES, seconds, strict=True):
            yield f"{name}: {each * 1000:.2f} ms a task", run.state == "success"
        yield f"the topics: {size / 1000:.1f} kB a task", True
