"""Deletes the old blobs that nothing refers to.

Each is read only once: how far the topic has been read is noted, and so is each chunk that stayed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import msgpack

from headrace.client.retention.trimming import Span
from headrace_events.bus.interface import Bus
from headrace_events.installation import kept_history
from headrace_events.messages.payloads import run_of
from headrace_events.records import Partition, Record
from headrace_model.limits import MIB

_CHUNKS_PER_STEP = 500
_BYTES_PER_STEP = 8 * MIB
_READ_TO = "read-to"


class _Chunk(NamedTuple):
    size: int
    appended_at: float


@dataclass
class InUse:
    """The blobs that something refers to, and the tables of the runs that stay."""

    ids: set[str]
    stays: Callable[[str], bool]

    def __contains__(self, id: object) -> bool:
        return id in self.ids or bool((run_id := run_of(str(id))) and self.stays(run_id))


async def delete_unused(bus: Bus, partition: Partition, span: Span, in_use: InUse) -> int:
    """Gives their size."""
    prefix = f"blob/{partition.number}/"
    noted = await kept_history.values(bus, prefix)
    end = (await bus.ends([partition]))[partition]
    read_to = int(noted.pop(prefix + _READ_TO, b"0"))
    chunks = {
        key.removeprefix(prefix): msgpack.decode(value, type=_Chunk) for key, value in noted.items()
    }
    reached = await _add_old(bus, partition, read_to if read_to <= end else 0, end, span, chunks)

    def is_unused(key: str) -> bool:
        is_old = chunks[key].appended_at < span.before.timestamp()
        return is_old and key.partition("/")[0] not in in_use

    unused = dict.fromkeys(filter(is_unused, chunks))
    tombstones, size = [], 0
    for count, key in enumerate(unused, 1):
        tombstones.append(Record(partition, key.encode(), None))
        size += chunks[key].size
        if size >= _BYTES_PER_STEP or count % _CHUNKS_PER_STEP == 0 or count == len(unused):
            await bus.publish(tombstones)
            tombstones, size = [], 0
    changes = {
        prefix + key: None if key in unused else msgpack.encode(chunk)
        for key, chunk in chunks.items()
        if (key in unused) == (prefix + key in noted)
    }
    if reached != read_to:
        changes[prefix + _READ_TO] = str(reached).encode()
    await kept_history.write(bus, changes)
    return sum(chunks[key].size for key in unused)


async def size_of_unused(bus: Bus, partition: Partition, span: Span, in_use: InUse) -> int:
    """Of the old chunks that `delete_unused` has not read, as it was given an earlier span."""
    key, chunks = f"blob/{partition.number}/{_READ_TO}", dict[str, _Chunk]()
    start = int((await kept_history.values(bus, key)).get(key, b"0"))
    await _add_old(bus, partition, start, (await bus.ends([partition]))[partition], span, chunks)
    return sum(it.size for key, it in chunks.items() if key.partition("/")[0] not in in_use)


async def _add_old(
    bus: Bus, partition: Partition, start: int, end: int, span: Span, chunks: dict[str, _Chunk]
) -> int:
    """Gives the offset of the first recent chunk, or else the end."""
    async with bus.read({partition: start}) as reader:
        async for batch in reader.until({partition: end}):
            for record in batch:
                if record.key and record.value is not None:
                    if span.is_recent(record):
                        return record.offset
                    chunks[record.key.decode()] = _Chunk(len(record.value), record.appended_at)
        return reader.positions[partition]
