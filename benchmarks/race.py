"""The workloads on which orchestrators are compared, timed by stamps that the tasks write."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from statistics import median

import psutil

from benchmarks.stage import stage

SLOTS = 8
STREAM, IN_FLIGHT = 2000, 32
TASKS = {
    "react": ["r"],
    "chain": [f"c{n}" for n in range(50)],
    "braid": [f"c{n}" for n in range(50)],
    "fan": ["source", *(f"f{n}" for n in range(200)), "join"],
    "stream": ["r"] * STREAM,
}
_IDLE_SECONDS = 5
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

    # Each task waits for the two before it, so the planner decides every hop.
    @workflow(on=Asset("braid"), defaults=DEFAULTS)
    def braid():
        tasks = [stamp(f"c{n}") for n in range(50)]
        for distance in (1, 2):
            for parent, child in zip(tasks, tasks[distance:]):
                parent >> child

    # The peers do not limit how many runs are active.
    @workflow(on=Asset("stream"), defaults=DEFAULTS, max_concurrent_runs=STREAM)
    def stream():
        stamp("r")

    @workflow(on=Asset("fan"), defaults=DEFAULTS)
    def fan():
        stamp.map(source()) >> stamp("join")
"""


class Track:
    def __init__(self, site, up):
        self.site = site
        self.up = psutil.Process(up.pid)
        self._stamped = 0

    def submit(self, workload):
        emit = self.site.client.emit
        if workload == "stream":
            with ThreadPoolExecutor(IN_FLIGHT) as pool:
                list(pool.map(emit, [workload] * STREAM))
        else:
            emit(workload)

    def run(self, workload, rest=0.5):
        """After a rest: when the first update was published, and the tasks' stamps in order."""
        time.sleep(rest * (1 + random.random() / 2))  # falls out of step with every timer
        marks, expected = self.site.folder / "marks", TASKS[workload]
        assert len(self.site.marks()) == self._stamped, "a task of the last workload ran again"
        marks.write_text("")
        sent = time.time()
        self.submit(workload)
        while marks.read_text().count("\n") < len(expected):
            assert time.time() < sent + 120, f"The {workload} workload did not finish."
            time.sleep(0.1)  # a subscription would take a share of the cores that we measure
        stamps = sorted((float(at), name) for at, name in map(str.split, self.site.marks()))
        times, names = zip(*stamps, strict=True)
        if workload == "fan":
            names = [names[0], *sorted(names[1:-1], key=expected.index), names[-1]]
        assert list(names) == expected, "a task is missing, repeated or out of order"
        self._stamped = len(expected)
        return sent, times

    def react_ms(self, rest=2.0):
        """The rest is the peers', as a machine that has been idle is slower to answer."""
        sent, (stamp,) = self.run("react", rest)
        return (stamp - sent) * 1000

    def hops_ms(self, workload="chain", rest=0.5):
        _, times = self.run(workload, rest)
        return [(later - earlier) * 1000 for earlier, later in pairwise(times)]

    def fan_rate(self, rest=0.5):
        _, times = self.run("fan", rest)
        return 200 / (times[-1] - times[0])

    def stream_rate(self, rest=0.5):
        sent, times = self.run("stream", rest)
        return STREAM / (times[-1] - sent)

    def seconds_to_restart(self):
        """From starting `up` again to the stamp of a task."""
        time.sleep(0.1)  # the last run ends
        self.up.terminate()
        self.up.wait()
        began = time.time()
        self.up = psutil.Process(self.site.up(None, "--slots", SLOTS).pid)
        return self.run("react", rest=0)[1][0] - began

    def idle(self):
        """Summed PSS in MiB, and the share of one core in per cent."""
        time.sleep(2)  # the runner starts its spare workers
        processes = [self.up, *self.up.children(recursive=True)]

        def cpu_seconds():
            return sum(sum(each.cpu_times()[:2]) for each in processes)

        before = cpu_seconds()
        time.sleep(_IDLE_SECONDS)
        share = (cpu_seconds() - before) / _IDLE_SECONDS * 100
        return sum(each.memory_full_info().pss for each in processes) / 2**20, share


def write_workflows(site, *, isolated=False):
    source = WORKFLOWS.replace("ISOLATED", str(isolated)).replace("STREAM", str(STREAM))
    site.write("race.py", source)


@contextmanager
def track(kafka=None, *, isolated=False, beside=None):
    """A new installation that has had one warm-up run of one task, as each peer has."""
    with stage(kafka) as site:
        write_workflows(site, isolated=isolated)
        ready = Track(site, site.up(beside, "--slots", SLOTS))
        ready.run("react", rest=0)
        yield ready


def hop_beside(loaded, what):
    """Chains run on both in turn, as a machine's speed drifts from one minute to the next."""
    with track() as fresh:
        time.sleep(2)  # the runner starts its spare workers
        pairs = [[median(each.hops_ms(rest=0.1)) for each in (fresh, loaded)] for _ in range(25)]
    ratio = median(after / before for before, after in pairs)
    before, after = map(median, zip(*pairs, strict=True))
    finding = f"a hop takes {after:.1f} ms with {what}, and {before:.1f} ms without"
    return f"{finding} ({ratio:.2f}x; under 1.2x)", ratio < 1.2
