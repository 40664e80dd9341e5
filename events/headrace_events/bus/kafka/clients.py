"""aiokafka's clients, made safe to depend on: bounded in time, with one kind of error.

tests/bus/test_kafka_traps.py shows each trap guarded here against a real broker.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.consumer.fetcher import PartitionRecords
from aiokafka.errors import KafkaConnectionError, KafkaError, NodeNotReadyError, ProducerFenced
from aiokafka.producer import sender
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord

from headrace_events.bus.interface import Fenced
from headrace_events.bus.kafka import diagnostics
from headrace_events.records import Headers, Partition, Record
from headrace_model.errors import Unreachable

# A broker that is frozen or cut off holds a request for this long, and aiokafka then tries
# another. A call must outlast that, and the election of new leaders.
REQUEST_SECONDS = 5
CALL_SECONDS = 30
NOT_CONNECTED = (KafkaConnectionError, NodeNotReadyError)
_STOP_SECONDS = 1


def _is_abort_marker(_: object, batch: Any) -> bool:
    # Compaction can leave a control batch with no record in it, which aiokafka cannot get past.
    record = next(batch, None)
    return record is not None and bool(ControlRecord.parse(record.key) == ABORT_MARKER)


def _is_news(record: logging.LogRecord) -> bool:
    # A failed producer leaves futures behind that repeat the error we have already raised.
    return not (record.exc_info and isinstance(record.exc_info[1], KafkaError))


logging.getLogger("asyncio").addFilter(_is_news)
# It logs each retry, many a second. What matters is raised, and reported once by the caller.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())
PartitionRecords._contains_abort_marker = _is_abort_marker
# A transaction that follows another at once is told to retry; aiokafka would sleep 20 ms.
sender.BACKOFF_OVERRIDE = 0.001


@dataclass(eq=False)
class _Batch:
    partition: Partition
    builder: Any

    def add(self, key: bytes | None, value: bytes | None, headers: Headers) -> Any:
        """Its place in the batch, or None if that is full. An empty batch takes any record."""
        return self.builder.append(timestamp=None, key=key, value=value, headers=list(headers))


class Clients:
    def __init__(
        self, servers: str, namespace: str, security: Mapping[str, Any] | None = None
    ) -> None:
        self.servers = servers
        self.address = f"kafka://{servers}"
        self.prefix = f"{namespace}."
        # Time to ask each of the addresses in turn.
        self.connect_seconds = REQUEST_SECONDS * len(servers.split(","))
        self._security = security or {}
        self._common = {
            **self._security,
            "bootstrap_servers": servers,
            "client_id": "headrace",
            "request_timeout_ms": REQUEST_SECONDS * 1000,
        }

    def locate(self, partition: Partition) -> Any:
        return TopicPartition(self.prefix + partition.topic, partition.number)

    def admin(self) -> Any:
        return AIOKafkaAdminClient(**self._common)

    def consumer(self, **options: Any) -> Any:
        defaults = {
            "auto_offset_reset": "earliest",
            "enable_auto_commit": False,
            "isolation_level": "read_committed",
            "fetch_max_bytes": 2**20,  # so that a slow link can carry it within one request's time
            "consumer_timeout_ms": 2000,  # how often it looks for work that no event told it of
        }
        return AIOKafkaConsumer(**self._common | defaults | options)

    def producer(self, transactional_id: str | None = None) -> Any:
        return AIOKafkaProducer(
            **self._common,
            enable_idempotence=True,
            transactional_id=transactional_id,
            transaction_timeout_ms=CALL_SECONDS * 1000,
            max_batch_size=256 * 1024,
            retry_backoff_ms=20,
        )

    async def send_all(self, producer: Any, records: Sequence[Record]) -> list[int]:
        """Wait for every batch, as aiokafka would commit a transaction that lost one.

        They are filled here: its `send` costs several times as much for each record.
        """
        batches: list[_Batch] = []
        filling: dict[Partition, _Batch] = {}
        places: list[tuple[Any, Any]] = []
        for partition, key, value, headers in records:
            batch = filling.get(partition)
            while not (place := batch and batch.add(key, value, headers)):
                batch = filling[partition] = _Batch(partition, producer.create_batch())
                batches.append(batch)
            places.append((batch, place))
        sent = [
            await producer.send_batch(
                each.builder, self.prefix + each.partition.topic, partition=each.partition.number
            )
            for each in batches
        ]
        receipts = dict(zip(batches, await asyncio.gather(*sent), strict=True))
        return [receipts[batch].offset + place.offset for batch, place in places]

    async def send_beside_others(self, producer: Any, records: Sequence[Record]) -> list[int]:
        """In batches that callers share. With one each, they would queue until they timed out."""
        sent = [
            await producer.send(
                self.prefix + partition.topic, value, key, partition.number, headers=list(headers)
            )
            for partition, key, value, headers in records
        ]
        return [receipt.offset for receipt in await asyncio.gather(*sent)]

    @asynccontextmanager
    async def calling(
        self,
        seconds: float | None = None,
        *,
        needs: str = "Describe",
        on: Collection[Partition] = (),
        explained: bool = False,
    ) -> AsyncIterator[None]:
        """Bound a call, since aiokafka retries without end while a broker is down.

        `needs` and `on` name the ACL to ask for if it is denied. An `explained` call takes a
        moment to find out why it could not connect.
        """
        seconds = seconds or CALL_SECONDS
        try:
            async with asyncio.timeout(seconds):
                yield
        except TimeoutError:
            raise Unreachable(f"Kafka at {self.address} gave no answer in {seconds} s.") from None
        except ProducerFenced as error:
            raise Fenced("Another process has taken over this partition.") from error
        except Unreachable:
            raise
        except Exception as error:
            topics = ", ".join(sorted({self.prefix + each.topic for each in on}))
            if acl := diagnostics.missing_acl(error, needs, topics or f"{self.prefix}*"):
                user = self._security.get("sasl_plain_username")
                raise Unreachable(
                    f"Kafka at {self.address} does not allow {f'User:{user}' if user else 'us'} "
                    f"{acl}. Grant that ACL: docs/kafka-security.md lists all that are needed."
                ) from error
            reason = None
            if explained and isinstance(error, NOT_CONNECTED):
                reason = await diagnostics.why_not_connected(self.servers, self._security)
            # A dead producer also raises AssertionError or IllegalOperation, by timing.
            reason = reason or f"{error!s:.300}"
            raise Unreachable(f"Cannot use Kafka at {self.address}: {reason}") from error

    async def start(
        self, client: Any, seconds: float | None = None, on: Collection[Partition] = ()
    ) -> Any:
        try:
            async with self.calling(seconds, on=on, explained=True):
                await client.start()
        except BaseException:
            await discard(client)
            raise
        return client

    @asynccontextmanager
    async def started(self, client: Any, seconds: float | None = None) -> AsyncIterator[Any]:
        await self.start(client, seconds)
        try:
            yield client
        finally:
            await discard(client)


async def discard(client: Any) -> None:
    """Stop a client, even one that is waiting for a broker that will not answer."""
    if isinstance(client, AIOKafkaAdminClient):
        await client._client.close()
        return
    stopping = asyncio.ensure_future(client.stop())
    await asyncio.wait([stopping], timeout=_STOP_SECONDS)
    if isinstance(client, AIOKafkaProducer):
        await _silence(client._sender.sender_task)
        # Others may be waiting for their own records, which will now never go.
        client._message_accumulator.fail_all(KafkaError("The producer was given up."))
    await _silence(stopping)
    connections = client.client if isinstance(client, AIOKafkaProducer) else client._client
    # It raises the cancellation of a `stop` that was cut short, which is not one of ours.
    await asyncio.gather(connections.close(), return_exceptions=True)


async def _silence(task: "asyncio.Future[Any] | None") -> None:
    # When cancelled, aiokafka's tasks wait for their retries; each further cancel ends one.
    while task and not task.done():
        task.cancel()
        await asyncio.wait([task], timeout=0.01)
    if task:
        with suppress(asyncio.CancelledError):
            task.exception()
