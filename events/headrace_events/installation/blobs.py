"""Large data as chunks on the bus, so that no shared disk or broker setting is needed."""

import asyncio
import secrets
from collections.abc import Iterable, Mapping

from headrace_events import topics
from headrace_events.bus.interface import Bus
from headrace_events.codec import encoding
from headrace_events.messages.payloads import Blob, Payload, digest_of
from headrace_events.messages.storage import BlobChunk
from headrace_events.records import Partition, Record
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

    async def put(self, data: bytes) -> Blob:
        # A key is never reused, so compaction never moves a chunk away from its offset.
        id = secrets.token_hex(12)
        partition = Partition(topics.BLOBS.name, topics.partition_of(id, self._partitions))
        chunks = [
            BlobChunk(id, number, data[start : start + _CHUNK_BYTES])
            for number, start in enumerate(range(0, len(data) or 1, _CHUNK_BYTES))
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
                    found = await self._read(blob, {blob.id: blob})
                    self._cache.put(blob.digest, found[blob.digest], blob.size)
        return self._cache.renew(blob.digest)

    async def get_all(self, blobs: Iterable[Blob]) -> dict[str, bytes]:
        """By digest. One read of the topic gives many small blobs, so it is not made for each."""
        wanted = {blob.id: blob for blob in sorted(blobs, key=lambda blob: blob.offset)}
        if len(wanted) == 1:
            return {blob.digest: await self.get(blob) for blob in wanted.values()}
        digests = (blob.digest for blob in wanted.values())
        found = {digest: self._cache.renew(digest) for digest in digests if digest in self._cache}
        for blob in wanted.values():
            if blob.digest not in found:
                found |= await self._read(blob, wanted)
                self._cache.put(blob.digest, found[blob.digest], blob.size)
        return found

    async def _read(self, blob: Blob, wanted: Mapping[str, Blob]) -> dict[str, bytes]:
        """By digest: the blob, and any others of `wanted` that were read whole on the way."""
        partition = Partition(topics.BLOBS.name, blob.partition)
        chunks: dict[str, dict[int, bytes]] = {blob.id: {}}
        ends = await self._bus.ends([partition])
        async with self._bus.read({partition: blob.offset}) as reader:
            async for batch in reader.until(ends):
                for delivery in batch:
                    id = (delivery.key or b"").partition(b"/")[0].decode(errors="replace")
                    if delivery.value and id in wanted:
                        chunk = encoding.decode(delivery)
                        assert isinstance(chunk, BlobChunk)
                        chunks.setdefault(id, {})[chunk.number] = chunk.data
                if sum(map(len, chunks[blob.id].values())) >= blob.size:
                    break
        joined = (b"".join(own[number] for number in sorted(own)) for own in chunks.values())
        found = {digest_of(data): data for data in joined}
        if blob.digest not in found:
            raise BadValue(f"The data {blob.id} is missing from the blobs topic, or damaged.")
        return {it.digest: found[it.digest] for id in chunks if (it := wanted[id]).digest in found}
