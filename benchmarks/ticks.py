"""10,000 cron workflows are due in the same second: how soon all their runs are requested."""

from datetime import UTC, datetime, timedelta

from benchmarks.stage import stage

WORKFLOWS = 10_000
WITHIN_SECONDS = 5
SOURCE = """
    def nothing():
        empty("nothing")

    for number in range({count}):
        name = f"tick_{{number}}"
        globals()[name] = workflow(nothing, name=name, on=Cron("{tick:%S %M %H %d %m ? %Y}"))
"""


def measure(count=WORKFLOWS):
    with stage() as site:
        lead = timedelta(seconds=10 + count / 200)  # to deploy them all, and to come to rest
        tick = (datetime.now(UTC) + lead).replace(microsecond=0)
        site.up(SOURCE.format(count=count, tick=tick))
        statuses = site.client.watch(from_start=True)
        spare = (tick - datetime.now(UTC)).total_seconds()
        yield f"{count:,} workflows are deployed {spare:.0f} s before their tick", spare > 0
        if spare <= 0:
            return

        first_status_at = {}
        while len(first_status_at) < count:
            status = next(statuses)
            first_status_at.setdefault(status.workflow, status.time)
        seconds = (max(first_status_at.values()) - tick).total_seconds()
        yield (
            f"the last run is requested {seconds:.2f} s after the tick (at most {WITHIN_SECONDS})",
            seconds <= WITHIN_SECONDS,
        )
