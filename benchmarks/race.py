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
_IDLE_SECONDS = 10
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

    def submit(self, workload):
        self.site.client.emit(workload)

    def run(self, workload, rest=2.0):
        """When the update was published, and the tasks' stamps in order."""
        marks, expected = self.site.folder / "marks", TASKS[workload]
        marks.write_text("")
        sent = time.time()
        self.submit(workload)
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

    def hops_ms(self, rest=2.0):
        _, times = self.run("chain", rest)
        return [(later - earlier) * 1000 for earlier, later in pairwise(times)]

    def fan_rate(self):
        _, times = self.run("fan")
        return 200 / (times[-1] - times[0])

    def seconds_to_restart(self):
        """From starting `up` again to the stamp of a task."""
        self.up.terminate()
        self.up.wait()
        began = time.time()
        self.up = psutil.Process(self.site.up(None, "--slots", SLOTS).pid)
        return self.run("react", rest=0.1)[1][0] - began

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
def track(kafka=None, *, isolated=False, beside=None):
    """A new installation that has had one warm-up run of one task, as each peer has."""
    with stage(kafka) as site:
        site.write("race.py", WORKFLOWS.replace("ISOLATED", str(isolated)))
        ready = Track(site, site.up(beside, "--slots", SLOTS))
        ready.run("react")
        yield ready


def hop_beside(loaded, what):
    """Chains run on both in turn, as a machine's speed drifts from one minute to the next."""
    with track() as fresh:
        pairs = [[median(each.hops_ms(rest=0.1)) for each in (fresh, loaded)] for _ in range(25)]
    ratio = median(after / before for before, after in pairs)
    before, after = map(median, zip(*pairs, strict=True))
    finding = f"a hop takes {after:.1f} ms with {what}, and {before:.1f} ms without"
    return f"{finding} ({ratio:.2f}x; under 1.2x)", ratio < 1.2
