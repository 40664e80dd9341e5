"""A folder that holds 100,000 old files: how fast a new one starts a run, and the idle cost."""

import time

import psutil

from benchmarks.stage import stage

OLD_FILES = 100_000
FILES_PER_RUN = 10_000
SETTLE_SECONDS = 2
ARRIVALS = 5
IDLE_SECONDS = 120  # long enough to take in a rescan
WORKFLOW = f"""
    @workflow(on=FileArrival("inbox", settle={SETTLE_SECONDS}, max_files={FILES_PER_RUN}))
    def ingest():
        empty("nothing")
"""


def measure():
    with stage() as site:
        inbox = site.folder / "inbox"
        inbox.mkdir()
        for number in range(OLD_FILES):
            (inbox / f"old-{number}.csv").touch()
        up = site.up(WORKFLOW)
        runs = site.ended("ingest", OLD_FILES // FILES_PER_RUN)
        fired = len({event.name for run in runs for event in run.events})
        yield f"{fired:,} old files fired, in {len(runs)} runs", fired == OLD_FILES

        slowest = max(_reaction(site, inbox / f"new-{number}.csv") for number in range(ARRIVALS))
        yield (
            f"a new file's run is queued within {slowest:.2f} s, with settle={SETTLE_SECONDS}s",
            slowest <= SETTLE_SECONDS + 1,
        )

        process = psutil.Process(up.pid)
        process.cpu_percent()
        time.sleep(IDLE_SECONDS)
        share, memory = process.cpu_percent(), process.memory_info().rss / 2**20
        yield f"`up` idles at {share:.1f}% of a core, in {memory:.0f} MiB", share < 2


def _reaction(site, file):
    statuses = site.client.watch("ingest")
    began = time.monotonic()
    file.write_text("1\n")
    next(status for status in statuses if status.state == "queued")
    return time.monotonic() - began
