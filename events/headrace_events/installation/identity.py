"""The installation topic, which says whether a bus holds an installation, and which."""

from headrace_events import topics
from headrace_events.bus.interface import Bus
from headrace_events.codec import encoding
from headrace_events.messages.storage import InstallationCreated, RestoreBegun
from headrace_events.records import Partition, Record
from headrace_model.errors import NewerFormat

STORAGE_FORMAT = 1
PARTITION = Partition(topics.INSTALLATION.name, 0)


async def read(bus: Bus) -> InstallationCreated | RestoreBegun | None:
    """The first identity counts, but any of them can say that the format has moved on.

    Once a restore has begun, only the identity that the latest one writes at its end counts.
    """
    ends = await bus.ends([PARTITION])
    async with bus.read({PARTITION: 0}) as reader:
        messages = [encoding.decode(each) async for batch in reader.until(ends) for each in batch]
    if any(isinstance(it, InstallationCreated) and it.format > STORAGE_FORMAT for it in messages):
        raise NewerFormat(f"The installation at {bus.address} needs a newer Headrace. Upgrade.")
    restore = None
    for each in messages:
        if isinstance(each, RestoreBegun):
            restore = each
        elif isinstance(each, InstallationCreated) and (restore is None or restore.id == each.id):
            return each
    return restore


async def write(bus: Bus, message: InstallationCreated | RestoreBegun) -> int:
    record = Record(PARTITION, message.record_key.encode(), encoding.to_avro(message))
    return (await bus.publish([record]))[0]
