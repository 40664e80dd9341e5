"""The three workloads on which orchestrators are compared, timed by stamps that the tasks write."""

import random
import time
from contextlib import contextmanager
from itertools import pairwise
from statistics import median

import psutil

from benchmarks.stage import stage

SLOTS = 8
TASKS = {
    "react": ["r"],
    "chain": [f"c{n}" for n in range(50)],
    "fan": ["source", *(f"f{n}" for n in range(200)), "join"],
}
_IDLE_SECONDS = 20
WORKFLOWS = """
    import time

    from headrace import Asset, task, workflow
    from marks import mark

    DEFAULTS = {"isolated": ISOLATED}

    @task
    def stamp(name):
        mark(f"{time.time()} {name}")

    @task
    def source():
        stamp("source")
        return [f"f{n}" for n in range(200)]

    @workflow(on=Asset("react"), defaults=DEFAULTS)
    def react():
        stamp("r")

    @workflow(on=Asset("chain"), defaults=DEFAULTS)
    def chain():
        last = stamp("c0")
        for n in range(1, 50):
            last = last >> stamp(f"c{n}")

    @workflow(on=Asset("fan"), defaults=DEFAULTS)
    def fan():
        stamp.map(source()) >> stamp("join")
"""


class Track:
    def __init__(self, site, up):
        self.site = site
        self.up = psutil.Process(up.pid)

    def run(self, workload, rest=2.0):
        """When the update was published, and the tasks' stamps in order."""
        marks, expected = self.site.folder / "marks", TASKS[workload]
        marks.write_text("")
        sent = time.time()
        self.site.client.emit(workload)
        while marks.read_text().count("\n") < len(expected):
            assert time.time() < sent + 120, f"The {workload} workload did not finish."
            time.sleep(0.05)  # a subscription would take a share of the cores that we measure
        time.sleep(rest * (1 + random.random() / 2))  # falls out of step with every timer
        stamps = sorted((float(at), name) for at, name in map(str.split, self.site.marks()))
        times, names = zip(*stamps, strict=True)
        if workload == "fan":
            names = [names[0], *sorted(names[1:-1], key=expected.index), names[-1]]
        assert list(names) == expected, "a task is missing, repeated or out of order"
        return sent, times

    def react_ms(self):
        sent, (stamp,) = self.run("react")
        return (stamp - sent) * 1000

    def hops_ms(self):
        _, times = self.run("chain")
        return [(later - earlier) * 1000 for earlier, later in pairwise(times)]

    def fan_rate(self):
        _, times = self.run("fan")
        return 200 / (times[-1] - times[0])

    def idle(self):
        """Summed PSS in MiB, and the share of one core in per cent."""
        processes = [self.up, *self.up.children(recursive=True)]

        def cpu_seconds():
            return sum(sum(each.cpu_times()[:2]) for each in processes)

        before = cpu_seconds()
        time.sleep(_IDLE_SECONDS)
        share = (cpu_seconds() - before) / _IDLE_SECONDS * 100
        return sum(each.memory_full_info().pss for each in processes) / 2**20, share


@contextmanager
def track(bus=None, *, isolated=False):
    """A new installation that has had one warm-up run of one task, as each peer has."""
    with stage(bus) as site:
        site.write("flows.py", WORKFLOWS.replace("ISOLATED", str(isolated)))
        up = site.up(None, "--slots", SLOTS)
        ready = Track(site, up)
        ready.run("react")
        yield ready


def median_hop(ready, runs=3):
    return median(hop for _ in range(runs) for hop in ready.hops_ms())
