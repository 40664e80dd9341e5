"""Large data as chunks on the bus, so that no shared disk or broker setting is needed."""

import asyncio
import secrets
from collections.abc import Iterable

from headrace_events import topics
from headrace_events.bus.interface import Bus
from headrace_events.codec import encoding
from headrace_events.messages.payloads import Blob, Payload, digest_of
from headrace_events.messages.storage import BlobChunk
from headrace_events.records import Delivery, Partition, Record
from headrace_events.system.aio import paced
from headrace_model import limits
from headrace_model.bounded_cache import BoundedCache
from headrace_model.errors import BadValue

_CHUNK_BYTES = 768 * limits.KIB
_CACHE_BYTES = 64 * limits.MIB


class Blobs:
    def __init__(self, bus: Bus, partitions: int) -> None:
        self._bus = bus
        self._partitions = partitions
        self._cache = BoundedCache[str, bytes](_CACHE_BYTES)
        self._reading = asyncio.Lock()

    async def pack(self, json: bytes, inline_up_to: int = limits.INLINE_BYTES) -> Payload:
        if len(json) <= inline_up_to:
            return Payload(json.decode())
        return Payload(blob=await self.put(json))

    async def unpack(self, payload: Payload) -> bytes:
        return await self.get(payload.blob) if payload.blob else (payload.json or "null").encode()

    async def put(self, data: bytes, run_id: str | None = None) -> Blob:
        """With `run_id`, it is kept as long as that run, wherever the reference to it is."""
        # A key is never reused, so compaction never moves a chunk away from its offset.
        id = secrets.token_hex(12) + (f"_{run_id}" if run_id else "")
        partition = Partition(topics.BLOBS.name, topics.partition_of(id, self._partitions))
        chunks = [
            BlobChunk(id, number, data[start : start + _CHUNK_BYTES])
            for number, start in enumerate(_starts(len(data)))
        ]
        offsets = await self._bus.publish(
            [
                Record(partition, chunk.record_key.encode(), encoding.to_avro(chunk))
                for chunk in chunks
            ]
        )
        blob = Blob(id, digest_of(data), len(data), partition.number, max(0, offsets[0]))
        self._cache.put(blob.digest, data, blob.size)
        return blob

    async def get(self, blob: Blob) -> bytes:
        if blob.digest not in self._cache:
            # One at a time: the items of a map all ask for the same blob at once.
            async with self._reading:
                if blob.digest not in self._cache:
                    self._cache.put(blob.digest, await self._read(blob), blob.size)
        return self._cache.renew(blob.digest)

    async def get_all(self, blobs: Iterable[Blob]) -> dict[str, bytes]:
        """By digest."""
        return {blob.digest: await self.get(blob) async for blob in paced(blobs)}

    async def _read(self, blob: Blob) -> bytes:
        partition, count = Partition(topics.BLOBS.name, blob.partition), len(_starts(blob.size))
        chunks = _chunks_in(
            await self._bus.stored(partition, blob.offset, blob.offset + count), blob
        )
        if len(chunks) < count:  # another writer's came between them, or the offset is not known
            ends = await self._bus.ends([partition])
            async with self._bus.read({partition: blob.offset}) as reader:
                async for batch in reader.until(ends):
                    chunks |= _chunks_in(batch, blob)
                    if len(chunks) == count:
                        break
        data = b"".join(chunks[number] for number in sorted(chunks))
        if digest_of(data) != blob.digest:
            raise BadValue(f"The data {blob.id} is missing from the blobs topic, or damaged.")
        return data


def _starts(size: int) -> range:
    """Where each chunk starts. Even an empty blob has one."""
    return range(0, size or 1, _CHUNK_BYTES)


def _chunks_in(records: Iterable[Delivery], blob: Blob) -> dict[int, bytes]:
    prefix = f"{blob.id}/".encode()
    own = (encoding.decode(it) for it in records if it.value and (it.key or b"").startswith(prefix))
    return {chunk.number: chunk.data for chunk in own if isinstance(chunk, BlobChunk)}
