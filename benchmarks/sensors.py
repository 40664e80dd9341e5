"""10,000 sensors wait on a runner with two slots, and other work does not notice."""

import statistics

from benchmarks.stage import stage

SENSORS = 10_000
WORKFLOWS = f"""
    @sensor(every="1h")
    def arrived(number):
        return False

    @workflow
    def waiting():
        arrived.map(range({SENSORS}))

    @workflow
    def other():
        task(abs).map([1, 2])
"""


def measure():
    with stage() as site:
        site.up(WORKFLOWS, "--slots", 2)
        idle = median_seconds(site)
        statuses = site.client.watch("waiting", tasks=True)
        run_id = site.client.start("waiting")
        waiting = (status for status in statuses if status.state == "waiting")
        for _ in range(SENSORS):
            next(waiting)
        items = site.client.show(run_id).tasks["arrived"].items.values()
        count = sum(item.state == "waiting" for item in items)
        yield f"{count:,} sensors are waiting", count == SENSORS
        beside = median_seconds(site)
        finding = (
            f"a two-task run takes {idle * 1000:.0f} ms alone, {beside * 1000:.0f} ms beside them"
        )
        yield f"{finding} ({beside / idle:.2f}x; at most 1.5x)", beside / idle <= 1.5


def median_seconds(site):
    runs = [site.client.start("other", wait=True) for _ in range(31)]
    return statistics.median((run.ended_at - run.requested_at).total_seconds() for run in runs)
