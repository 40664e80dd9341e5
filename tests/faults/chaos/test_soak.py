"""Twenty minutes of steady work, beside an installation that has none."""

import os
import time
from pathlib import Path
from statistics import median

import psutil
import pytest

from tests.faults.chaos.workload import WORKFLOWS, Feeder
from tests.support.site import Site

MINUTES = 20
MIB = 2**20


def memory_of(process):
    root = psutil.Process(process.pid)
    sizes = [each.memory_full_info().uss for each in (root, *root.children(recursive=True))]
    return sizes[0] / MIB, sum(sizes[1:]) / MIB


def disk_use_of(folder):
    return sum(os.path.getsize(file) for file in Path(folder).rglob("*") if file.is_file()) / MIB


def growth(name, samples):
    """From the third quarter to the last: by then the bounded caches and logs have filled."""
    quarter = len(samples) // 4
    quarters = [median(samples[n * quarter : (n + 1) * quarter]) for n in range(4)]
    print(f"{name}, MiB by quarter: {', '.join(f'{each:.2f}' for each in quarters)}")
    return quarters[3] / quarters[2]


@pytest.mark.long
@pytest.mark.timeout(MINUTES * 60 + 300)
def test_memory_under_load_and_disk_use_when_idle_stay_flat(site, tmp_path_factory):
    folder = tmp_path_factory.mktemp("idle")
    with Site(folder, str(folder / "bus"), site.namespace) as idle:
        for each in (idle, site):
            # With nothing left behind, workers live on, and so would show a leak.
            each.write("flows.py", WORKFLOWS.replace("if number == 0", "if False"))
        resting = idle.up(env={"HEADRACE_CACHE_DIR": ""})
        busy = site.up()
        feeder = Feeder(site.client, 1.5)
        feeder.start()
        samples = []
        for _ in range(MINUTES * 6):
            time.sleep(10)
            samples.append((*memory_of(busy), memory_of(resting)[0], disk_use_of(idle.bus)))
        accepted = feeder.finish()

    assert site.client.runs("follow", limit=1)[0].state != "failed"
    print(f"{len(site.marks()):,} tasks ran for {len(accepted):,} updates")
    assert len(site.marks()) > 20 * len(accepted)
    names = ("busy `up`", "its workers", "idle `up`", "the idle folder")
    growths = {
        name: growth(name, series)
        for name, series in zip(names, zip(*samples, strict=True), strict=True)
    }
    assert {name: each for name, each in growths.items() if each > 1.02} == {}
