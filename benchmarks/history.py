"""With 100,000 runs in history, `runs` and `show` answer within a second."""

import statistics
import time
from datetime import date, timedelta

from benchmarks.stage import stage

RUNS = 100_000
WORKFLOWS = "@workflow(tags=['daily'])\ndef daily(): empty()"


def measure():
    with stage() as site:
        site.up(WORKFLOWS, "--slots", 8, "--log-level", "error")
        first, statuses = date(1700, 1, 1), site.client.watch()
        plan = site.client.backfill("daily", first, first + timedelta(RUNS - 1), concurrency=200)
        successes = (status for status in statuses if status.state == "success")
        for _ in range(RUNS):
            next(successes)
        site.client.close()
        assert len(site.json("runs", "--state", "success", "--limit", 2 * RUNS)) == RUNS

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


def timed(site, command, **options):
    began = time.monotonic()
    site.cli(*command, **options)
    return time.monotonic() - began
