"""With 2,000 backfill runs queued, another workflow starts as fast as on an idle system."""

import statistics
import time
from datetime import date, timedelta

from benchmarks.stage import stage

RUNS = 2_000
WORKFLOWS = """
    @workflow
    def old():
        task(lambda: time.sleep(0.25), name="work")()

    @workflow(on=Asset("news"))
    def other():
        task(lambda: time.time(), name="stamp")()
"""


def measure():
    with stage() as site:
        site.up(WORKFLOWS, "--slots", 4)
        idle = median_seconds_to_start(site)
        first = date(2000, 1, 1)
        plan = site.client.backfill("old", first, first + timedelta(days=RUNS - 1), concurrency=2)
        site.client.show(plan.runs[-1])
        busy = median_seconds_to_start(site)
        queued = len(site.client.runs("old", states=["queued"], limit=RUNS))
        yield f"{queued:,} of the backfill's {RUNS:,} runs are still queued", queued > 0.9 * RUNS
        finding = f"update to first task: {idle * 1000:.1f} ms idle, {busy * 1000:.1f} ms beside it"
        yield f"{finding} ({busy / idle:.2f}x; at most 1.5x)", busy / idle <= 1.5

        # Now it wants more than every slot, so a live task has to wait for one to come free.
        site.client.cancel(plan.id)
        later = first + timedelta(days=RUNS)
        site.client.backfill("old", later, later + timedelta(days=RUNS - 1), concurrency=100)
        crowded = median_seconds_to_start(site, samples=21)
        finding = f"with its 250 ms tasks in every slot, and 96 more ready: {crowded * 1000:.0f} ms"
        yield f"{finding} (at most one of them)", crowded <= 0.25 + 1.5 * idle


def median_seconds_to_start(site, samples=101):
    statuses, delays = site.client.watch("other"), []
    for _ in range(samples):
        sent = time.time()
        site.client.emit("news")
        run_id = next(status.run_id for status in statuses if status.state == "success")
        delays.append(site.client.show(run_id).tasks["stamp"].result - sent)
    return statistics.median(delays)
