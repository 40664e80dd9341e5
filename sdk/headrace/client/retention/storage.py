"""How much an installation holds, and whether its disk is nearly full."""

import asyncio

from headrace.history.documents import Storage
from headrace_events import topics
from headrace_events.installation.installation import Installation
from headrace_model.limits import MIB, describe_size

_LOW_SHARE = 0.1
_ALWAYS_ENOUGH = 5 * 1024 * MIB


async def storage_of(installation: Installation) -> Storage:
    growing = [each for each in topics.ALL if each.retention is topics.Retention.ALL]
    partitions = [it for each in growing for it in installation.partitions(each)]
    bus = installation.bus
    starts, ends, usage = await asyncio.gather(
        bus.starts(partitions), bus.ends(partitions), bus.usage()
    )
    return Storage(sum(ends.values()) - sum(starts.values()), *usage or ())


def disk_warning(storage: Storage) -> str | None:
    free, disk = storage.free_bytes, storage.disk_bytes
    if free is None or disk is None or free >= min(_LOW_SHARE * disk, _ALWAYS_ENOUGH):
        return None
    return (
        f"The disk of the bus is nearly full: {describe_size(free)} of {describe_size(disk)} is "
        "free. Run `headrace prune`, shorten `retention`, or make room."
    )
