"""Another process on the same bus, for the conformance suite."""

import asyncio
import random
import sys
from pathlib import Path

from headrace_events.bus import open_bus
from headrace_events.records import Partition, Record
from headrace_model.errors import Unreachable

A, STATE = Partition("a", 0), Partition("state", 0)


async def publish(bus, name, count):
    for number in range(count):
        await bus.publish([Record(A, None, f"{name} {number}".encode())])


async def count(bus, cache, limit):
    """Count up in state and on a topic, taking the partition back whenever it is lost."""
    while True:
        try:
            async with bus.own(STATE, Path(cache)) as (state, commit):
                number = int(state.get("count") or 0)
                print("counting", flush=True)
                while number < limit:
                    number += 1
                    value = b"%d" % number
                    await commit([Record(A, None, value)], {"count": value})
                return
        except Unreachable:
            await asyncio.sleep(random.random() / 10)  # or they could fence each other for ever


async def main(address, namespace, job, argument, limit):
    async with open_bus(address, namespace, create=False) as bus:
        await {"publish": publish, "count": count}[job](bus, argument, int(limit))


asyncio.run(main(*sys.argv[1:]))
