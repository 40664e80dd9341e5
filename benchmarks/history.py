"""100,000 finished runs slow neither a hop, nor a restart, nor `runs` and `show`."""

import statistics
import time
from datetime import date, timedelta

from benchmarks.race import hop_beside, track

RUNS = 100_000
WORKFLOWS = "@workflow(tags=['daily'])\ndef daily(): empty()"


def measure():
    with track(beside=WORKFLOWS) as loaded:
        site = loaded.site
        first, statuses = date(1700, 1, 1), site.client.watch("daily")
        plan = site.client.backfill("daily", first, first + timedelta(RUNS - 1), concurrency=200)
        successes = (status for status in statuses if status.state == "success")
        for _ in range(RUNS):
            next(successes)
        del statuses, successes  # or the watch would go on reading while hops are timed
        assert len(site.json("runs", "daily", "--state", "success", "--limit", 2 * RUNS)) == RUNS

        for command in (
            ("runs",),
            ("runs", "daily", "--state", "failed"),
            ("runs", "--tag", "daily", "--date", "1800-01-01"),
            ("show", plan.runs[RUNS // 2]),
        ):
            seconds = statistics.median(timed(site, command) for _ in range(5))
            yield f"headrace {' '.join(command)}: {seconds:.2f} s", seconds <= 1
        cold = timed(site, ("runs",), env={"HEADRACE_CACHE_DIR": str(site.folder / "cold")})
        yield f"headrace runs, the first time on a machine with no cache: {cold:.1f} s", True

        yield hop_beside(loaded, f"{RUNS:,} finished runs")
        with track(beside=WORKFLOWS) as fresh:
            pairs = [[each.seconds_to_restart() for each in (fresh, loaded)] for _ in range(5)]
        before, after = map(statistics.median, zip(*pairs, strict=True))
        finding = (
            f"a restart reaches a task in {after:.2f} s, and in {before:.2f} s with no history"
        )
        yield f"{finding} (at most 1.5x)", after <= 1.5 * before


def timed(site, command, **options):
    began = time.monotonic()
    site.cli(*command, **options)
    return time.monotonic() - began
