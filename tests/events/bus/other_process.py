"""Another process on the same bus, for the conformance suite."""

import asyncio
import os
import random
import signal
import sys
from pathlib import Path

from headrace_events.bus import open_bus
from headrace_events.records import Partition, Record
from headrace_model.errors import Unreachable

A, B, STATE = Partition("a", 0), Partition("b", 0), Partition("state", 0)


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


async def die_while_copying(bus, cache, _):
    """Once a record and a service's copy of it have both been read, and neither is committed."""
    async with (
        bus.own(STATE, Path(cache)) as owner,
        bus.read({A: 0}) as reader,
        bus.read({B: 0}) as next_reader,
    ):
        reader.read_early([A], STATE)
        next_reader.read_early([B], Partition("state", 1))

        async def copy():
            (read,) = await reader.read(20)
            await owner.commit([Record(B, None, read.value)], {"last": read.value})

        async def die():
            assert await next_reader.read(20)
            os.kill(os.getpid(), signal.SIGKILL)

        await asyncio.gather(copy(), die(), bus.publish([Record(A, None, b"x")]))


async def main(address, namespace, job, argument, limit):
    async with open_bus(address, namespace, create=False) as bus:
        jobs = {"publish": publish, "count": count, "die_while_copying": die_while_copying}
        await jobs[job](bus, argument, int(limit))


asyncio.run(main(*sys.argv[1:]))
