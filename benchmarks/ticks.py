"""10,000 cron workflows are due in the same second: how soon all their runs are requested."""

import asyncio
import time
from datetime import UTC, datetime, timedelta
from itertools import islice

from benchmarks.stage import stage
from headrace_events.bus import open_bus
from headrace_events.codec import encoding
from headrace_events.records import Partition
from headrace_events.topics import RUN_REQUESTS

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
        lead = timedelta(seconds=10 + count / 1000)  # to deploy them all, and to come to rest
        tick = (datetime.now(UTC) + lead).replace(microsecond=0)
        site.up(SOURCE.format(count=count, tick=tick))
        spare = (tick - datetime.now(UTC)).total_seconds()
        yield f"{count:,} workflows are deployed {spare:.0f} s before their tick", spare > 0
        if spare <= 0:
            return

        requested = asyncio.run(last_request_time(site, count)) - tick.timestamp()
        finding = f"the last request is committed {requested:.2f} s after the tick"
        yield f"{finding} (at most {WITHIN_SECONDS})", requested <= WITHIN_SECONDS
        statuses = (each for each in site.client.watch(from_start=True) if each.state == "running")
        running = max(each.time for each in islice(statuses, count)) - tick
        yield f"the last run is running {running.total_seconds():.2f} s after it", True


async def last_request_time(site, count):
    """When a reader in another process has seen them all."""
    async with (
        open_bus(site.bus, site.namespace, create=False) as bus,
        bus.read({Partition(RUN_REQUESTS.name, 0): 0}) as reader,
    ):
        while count > 0:
            count -= sum(len(encoding.decode_all(each)) for each in await reader.read(1))
    return time.time()
