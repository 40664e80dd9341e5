"""aiokafka's clients, made safe to depend on: bounded in time, with one kind of error.

tests/events/bus/kafka/test_client_faults.py shows each trap guarded here against a real broker.
"""

import asyncio
import re
from collections import Counter
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from itertools import repeat
from typing import Any

from aiokafka import TopicPartition
from aiokafka.errors import KafkaConnectionError, NodeNotReadyError, ProducerFenced

from headrace_events import topics
from headrace_events.bus.interface import Fenced
from headrace_events.bus.kafka import diagnostics
from headrace_events.bus.kafka.aiokafka_internals import (
    AdminClient,
    Consumer,
    Producer,
    discard,
    our_client,
)
from headrace_events.records import Delivery, Partition, Record
from headrace_model.errors import Unreachable, UsageError

# A broker that is frozen or cut off holds a request for this long, and aiokafka then tries
# another. A call must outlast that, and the election of new leaders.
REQUEST_SECONDS = 5
CALL_SECONDS = 30
NOT_CONNECTED = (KafkaConnectionError, NodeNotReadyError)
# By topic: a codec, and the size from which it pays. Other programs read the statuses, and gzip
# is the one codec for which no client needs another library.
_COMPRESSION = {
    **dict.fromkeys(topics.INTERNAL | topics.CHANGELOGS, ("zstd", 2048)),
    **dict.fromkeys((topics.RUN_STATUS.name, topics.TASK_STATUS.name), ("gzip", 4096)),
}
_SERVER = re.compile(r"(\[[0-9a-fA-F:]+\]|[\w.-]+)(:\d{1,5})?")


def deliveries(partition: Partition, fetched: Iterable[Any]) -> list[Delivery]:
    """From aiokafka's records."""
    return [
        Delivery(partition, each.offset, each.key, each.value, each.headers, each.timestamp / 1000)
        for each in fetched
    ]


class Clients:
    def __init__(
        self, servers: str, namespace: str | None, security: Mapping[str, Any] | None = None
    ) -> None:
        """With no namespace, topics are named in full."""
        servers = servers.rstrip("/").replace(" ", "")
        if not all(map(_SERVER.fullmatch, servers.split(","))):
            raise UsageError("A Kafka bus is written kafka://host:port[,host:port].")
        self.servers = servers
        self.address = f"kafka://{servers}"
        self.prefix = f"{namespace}." if namespace else ""
        # Time to ask each of the addresses in turn.
        self.connect_seconds = REQUEST_SECONDS * len(servers.split(","))
        self.security = security or {}
        self._common = {
            **self.security,
            "bootstrap_servers": servers,
            "client_id": "headrace",
            "request_timeout_ms": REQUEST_SECONDS * 1000,
        }

    def locate(self, partition: Partition) -> Any:
        return TopicPartition(self.prefix + partition.topic, partition.number)

    def admin(self) -> AdminClient:
        return AdminClient(**self._common)

    def consumer(self, **options: Any) -> Consumer:
        defaults = {
            "auto_offset_reset": "earliest",
            "enable_auto_commit": False,
            "isolation_level": "read_committed",
            "fetch_max_bytes": 2**20,  # so that a slow link can carry it within one request's time
            "consumer_timeout_ms": 2000,  # how often it polls, in case it missed a wake-up
        }
        return Consumer(**self._common | defaults | options)

    def producer(
        self, transactional_id: str | None = None, compression: str | None = None
    ) -> Producer:
        return Producer(
            **self._common,
            enable_idempotence=True,
            transactional_id=transactional_id,
            transaction_timeout_ms=CALL_SECONDS * 1000,
            compression_type=compression,
            max_batch_size=256 * 1024,
            retry_backoff_ms=20,
        )

    async def send_all(
        self, producer: Any, records: Sequence[Record], times: Iterable[int] | None = None
    ) -> list[int]:
        """Wait for every batch, as aiokafka would commit a transaction that lost one.

        The batches are filled here, since `send` costs several times as much for each record.
        `times` are the records' timestamps in milliseconds, if they are not to be the present.
        """
        batches: dict[Any, Partition] = {}
        filling: dict[Partition, Any] = {}
        appended: list[tuple[Any, Any]] = []
        stamps: Iterable[int | None] = times or repeat(None)
        codecs = self._codecs_for(records)
        for (partition, key, value, headers), time in zip(records, stamps, strict=False):
            batch = filling.get(partition)
            # A full batch gives None, and an empty one takes any record.
            while not (
                metadata := batch
                and batch.append(timestamp=time, key=key, value=value, headers=list(headers))
            ):
                batch = filling[partition] = (
                    producer.create_compressed_batch(codecs[partition])
                    if partition in codecs
                    else producer.create_batch()
                )
                batches[batch] = partition
            appended.append((batch, metadata))
        sent = [
            await producer.send_batch(batch, self.prefix + topic, partition=number)
            for batch, (topic, number) in batches.items()
        ]
        receipts = dict(zip(batches, await asyncio.gather(*sent), strict=True))
        return [receipts[batch].offset + metadata.offset for batch, metadata in appended]

    def _codecs_for(self, records: Sequence[Record]) -> dict[Partition, str]:
        sizes = Counter[Partition]()
        for partition, _, value, _ in records if self.prefix else ():  # or else they are a user's
            if value and partition.topic in _COMPRESSION:
                sizes[partition] += len(value)
        rules = {partition: _COMPRESSION[partition.topic] for partition in sizes}
        return {it: codec for it, (codec, least) in rules.items() if sizes[it] >= least}

    async def send_concurrently(self, producer: Any, records: Sequence[Record]) -> list[int]:
        """Concurrent callers share batches. With one each, they would queue and time out."""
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
            with our_client():
                async with asyncio.timeout(seconds):
                    yield
        except TimeoutError:
            if reason := diagnostics.missing_token(self.security):
                raise Unreachable(f"Cannot use Kafka at {self.address}: {reason}") from None
            raise Unreachable(f"Kafka at {self.address} gave no answer in {seconds} s.") from None
        except ProducerFenced as error:
            raise Fenced("Another process has taken over this partition.") from error
        except Unreachable:
            raise
        except Exception as error:
            names = ", ".join(sorted({self.prefix + each.topic for each in on}))
            if acl := diagnostics.missing_acl(error, needs, names or f"{self.prefix}*"):
                user = self.security.get("sasl_plain_username")
                raise Unreachable(
                    f"Kafka at {self.address} does not allow {f'User:{user}' if user else 'us'} "
                    f"{acl}. Grant that ACL: docs/reference/platform/kafka-security.md lists all "
                    "that are needed."
                ) from error
            reason = diagnostics.refused_timestamp(error)
            if explained and isinstance(error, NOT_CONNECTED):
                with our_client():
                    reason = await diagnostics.why_not_connected(self.servers, self.security)
            # A dead producer also raises AssertionError or IllegalOperation, by timing.
            reason = reason or diagnostics.missing_token(self.security) or f"{error!s:.300}"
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
