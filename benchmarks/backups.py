"""The time and memory of a backup and a restore, at two sizes, and of Kafka's empty offsets."""

import asyncio
import os
import random
import re
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from headrace_events.config.settings import Settings
from headrace_events.installation.installation import connect
from headrace_events.records import Delivery, Partition
from tests.support.kafka import Broker
from tests.support.site import HEADRACE

SIZES = (50_000, 500_000)
COMMITS, TRIMMED = 2000, 5_000_000
MOST_GROWTH = 1.5  # of memory, from the smaller size to the larger
LOGS, STATE = Partition("task-logs", 0), Partition("planner-state", 0)


def measure():
    with tempfile.TemporaryDirectory() as name, Broker(Path(name, "kafka")) as broker:
        folder, peaks = Path(name), {}
        for size in SIZES:
            source, file, namespace = folder / f"bus-{size}", folder / f"{size}", f"n{size}"
            asyncio.run(fill(source, namespace, range(size)))
            mib = (source / "bus.sqlite").stat().st_size / 2**20
            for what, arguments in {
                "backup of the embedded bus": ("backup", file, "--bus", source),
                "restore to the embedded bus": ("restore", file, "--bus", f"{source}-restored"),
                "restore to Kafka": ("restore", file, "--bus", broker.address),
                "backup of Kafka": ("backup", file, "--bus", broker.address, "--overwrite"),
            }.items():
                cost, peak = run(*arguments, "--namespace", namespace)
                holds = peak <= MOST_GROWTH * peaks.setdefault(what, peak)
                yield f"{what}, {size:,} records in {mib:,.0f} MiB: {cost}, {peak} MiB", holds
        for namespace, what, offsets in (
            ("gaps", f"{COMMITS:,} commits' markers", range(0, 2 * COMMITS, 2)),
            ("trimmed", f"{TRIMMED:,} trimmed records", range(TRIMMED, TRIMMED + 10)),
        ):
            source, file = folder / namespace, folder / f"{namespace}.backup"
            asyncio.run(fill(source, namespace, offsets))
            run("backup", file, "--bus", source, "--namespace", namespace)
            cost, peak = run("restore", file, "--bus", broker.address, "--namespace", namespace)
            holds = peak <= MOST_GROWTH * peaks["restore to Kafka"]
            yield f"restore to Kafka of {what}: {cost}, {peak} MiB", holds


async def fill(folder, namespace, offsets):
    """Records of 400 bytes that compress to about half, and a row of state for every tenth."""
    pick = random.Random(1)

    def record(partition, offset):
        value = pick.randbytes(200).hex().encode()
        return Delivery(partition, offset, b"%016d" % offset, value, (), time.time())

    async with (
        connect(Settings(bus=str(folder), namespace=namespace), create=True) as installation,
        installation.bus.loader() as loader,
    ):
        for first in range(0, len(offsets), 5000):
            some = offsets[first : first + 5000]
            await loader.write(LOGS, [record(LOGS, each) for each in some], some[-1] + 1)
            await loader.write(STATE, [record(STATE, each) for each in some[::10]], 0)


def run(*arguments):
    began, peak = time.monotonic(), 0
    process = subprocess.Popen([*HEADRACE, *map(str, arguments)], stdout=subprocess.DEVNULL)
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        with suppress(TypeError):  # it has just ended
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = int(re.search(r"VmHWM:\s+(\d+)", status)[1]) // 1024
        time.sleep(0.05)
    process.returncode = os.waitstatus_to_exitcode(ended[1])
    assert process.returncode == 0
    seconds = ended[2].ru_utime + ended[2].ru_stime
    return f"{time.monotonic() - began:.1f} s, {seconds:.1f} s of CPU", peak
