"""Fills empty topics on Kafka, so that each record has the offset that it had.

A producer cannot choose offsets. So those that are to stay empty are used up by a transaction that
is aborted, whose records no reader of committed data sees.

A request can hold one batch for each partition, and a batch holds either records or a gap. So each
gap costs two requests, and the partitions that are written at once share those.
"""

import asyncio
from collections.abc import Collection, Iterator, Sequence
from contextlib import AsyncExitStack
from typing import Any

from headrace_events import topics
from headrace_events.bus.interface import Bus, Loader
from headrace_events.bus.kafka.admin import Admin
from headrace_events.bus.kafka.clients import Clients
from headrace_events.records import MAX_RECORD_BYTES, Delivery, Partition, Record
from headrace_events.system.aio import monotonic
from headrace_events.topics import LOCAL, Retention, Topic
from headrace_model.errors import Unreachable

_TRANSACTION_SECONDS = 5  # well within the time after which a broker would abort it
_LONGEST_GAP = 100_000  # in one transaction
_MARKER_SECONDS = 0.002


class _SharedTransaction:
    """Its abort takes an offset in each partition that has joined, so it waits for them all."""

    def __init__(self, producer: Any) -> None:
        self.producer = producer
        self._members = 0
        self._began = 0.0
        self._is_ending = False
        self._aborted = asyncio.Condition()

    @property
    def should_end(self) -> bool:
        return self._is_ending or monotonic() - self._began > _TRANSACTION_SECONDS

    async def join(self) -> None:
        async with self._aborted:
            await self._aborted.wait_for(lambda: not self._is_ending)
            if not self._members:
                await self.producer.begin_transaction()
                self._began = monotonic()
            self._members += 1

    async def abort(self) -> None:
        async with self._aborted:
            self._is_ending = True
            self._members -= 1
            if self._members:
                await self._aborted.wait()
                return
            await self.producer.abort_transaction()
            self._is_ending = False
            self._aborted.notify_all()


class KafkaLoader(Loader):
    """Its bus and clients name topics in full, as a local topic becomes one of Kafka's."""

    def __init__(
        self, bus: Bus, admin: Admin, clients: Clients, prefix: str, opened: AsyncExitStack
    ) -> None:
        self._bus = bus
        self._admin = admin
        self._clients = clients
        self._prefix = prefix
        self._opened = opened
        self._producer: Any = None
        self._gaps = _SharedTransaction(clients.producer(f"{prefix}restore-gaps"))
        self._ends: dict[Partition, int] = {}
        self._has_kept_times: set[str] = set()

    async def start(self) -> None:
        """This also ends the transaction of a restore that was interrupted."""
        self._producer = await self._started(self._clients.producer())
        await self._started(self._gaps.producer)

    async def _started(self, producer: Any) -> Any:
        return await self._opened.enter_async_context(self._clients.started(producer))

    def _name(self, name: str) -> str:
        return name.removeprefix(LOCAL) if name.startswith(LOCAL) else self._prefix + name

    def _in_full(self, wanted: Collection[Topic]) -> list[Topic]:
        return [each._replace(name=self._name(each.name)) for each in wanted]

    async def existing(self, wanted: Collection[Topic]) -> dict[Topic, list[int]]:
        layout = await self._bus.layout(self._in_full(wanted)) if wanted else {}
        found = {}
        for topic in wanted:
            if count := layout.get(name := self._name(topic.name)):
                ends = await self._bus.ends([Partition(name, n) for n in range(count)])
                found[topic] = list(ends.values())
        return found

    async def create(self, wanted: Collection[Topic], partitions: int) -> None:
        await self._bus.create(self._in_full(wanted), partitions)

    async def delete(self, unwanted: Collection[Topic]) -> None:
        await self._admin.delete(self._in_full(unwanted))

    async def start_at(self, partition: Partition, offset: int) -> None:
        await self.write(partition, [], offset)
        if topics.named(partition.topic).retention is not Retention.LATEST_PER_KEY:
            await self._bus.trim({partition._replace(topic=self._name(partition.topic)): offset})

    async def write(self, partition: Partition, records: Sequence[Delivery], end: int) -> None:
        partition = partition._replace(topic=self._name(partition.topic))
        pieces = list(_pieces(self._ends.get(partition, 0), records, end))
        gaps = [each for each in pieces if isinstance(each, range)]
        has_joined = False
        for piece in pieces:
            if not isinstance(piece, range):
                await self._send(partition, piece)
                continue
            if not has_joined:
                await self._gaps.join()
            if has_joined := piece is not gaps[-1] and not self._gaps.should_end:
                await self._fill(partition, piece)
            else:
                await self._fill(partition, piece[:-1])
                await self._abort(partition, piece[-1])
        self._ends[partition] = end
        if records and partition.topic not in self._has_kept_times:
            await self._require_time_kept(partition, records[-1])

    async def _send(self, partition: Partition, run: list[Delivery]) -> None:
        records = [Record(partition, each.key, each.value, each.headers) for each in run]
        times = [_milliseconds(each) for each in run]
        async with AsyncExitStack() as stack:
            producer = self._producer
            if any(len(each.value or b"") > MAX_RECORD_BYTES for each in run):
                # Another program's, which fitted only because it was compressed.
                compressing = self._clients.producer(compression="gzip")
                producer = await stack.enter_async_context(self._clients.started(compressing))
            async with self._clients.calling(needs="Write", on=[partition]):
                offsets = await self._clients.send_all(producer, records, times)
        _require_at(partition, offsets[-1], run[-1].offset)

    async def _fill(self, partition: Partition, offsets: range) -> None:
        """A batch with no record still makes the partition a part of the transaction."""
        producer, left = self._gaps.producer, len(offsets)
        while True:
            batch = producer.create_batch()
            # A compacted topic takes no record without a key.
            while left and batch.append(timestamp=None, key=b"", value=None):
                left -= 1
            async with self._clients.calling(needs="Write", on=[partition]):
                sent = await producer.send_batch(batch, partition.topic, partition=partition.number)
                await sent
            if not left:
                return

    async def _abort(self, partition: Partition, offset: int) -> None:
        """The marker that ends the transaction takes `offset`, a moment after the call returns."""
        async with self._clients.calling(needs="Write", on=[partition]):
            await self._gaps.abort()
            while (end := (await self._bus.ends([partition]))[partition]) <= offset:
                await asyncio.sleep(_MARKER_SECONDS)
        _require_at(partition, end - 1, offset)

    async def _require_time_kept(self, partition: Partition, record: Delivery) -> None:
        found = await self._bus.stored(partition, record.offset, record.offset + 1)
        if any(_milliseconds(each) != _milliseconds(record) for each in found):
            raise Unreachable(
                f"Kafka has replaced the timestamps of the topic {partition.topic}. Set the "
                "brokers' log.message.timestamp.type to CreateTime, and restore again."
            )
        self._has_kept_times.add(partition.topic)


def _pieces(start: int, records: Sequence[Delivery], end: int) -> Iterator[range | list[Delivery]]:
    """The offsets from `start` to `end`, as runs of records and the gaps between them."""
    run: list[Delivery] = []
    for each in (*records, None):
        offset = each.offset if each else end
        if run and (offset > start or not each):
            yield run
            run = []
        for first in range(start, offset, _LONGEST_GAP):
            yield range(first, min(first + _LONGEST_GAP, offset))
        if each:
            run.append(each)
            start = offset + 1


def _milliseconds(record: Delivery) -> int:
    """Rounded as in `positions.mark_of`, so that a position's marks still hold."""
    return max(0, int(record.appended_at * 1000 + 0.5))


def _require_at(partition: Partition, found: int, wanted: int) -> None:
    if found != wanted:
        raise Unreachable(
            f"Something else has written to the topic {partition.topic} during the restore. Stop "
            "it, and restore again, which deletes what it wrote."
        )
