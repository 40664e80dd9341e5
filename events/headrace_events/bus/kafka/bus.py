"""The seam on Kafka."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

from aiokafka.admin import NewTopic, RecordsToDelete
from aiokafka.errors import TopicAlreadyExistsError, for_code

from headrace_events.bus.kafka import ownership
from headrace_events.bus.kafka.clients import CONNECT_SECONDS, Clients, discard
from headrace_events.bus.kafka.membership import KafkaMembership
from headrace_events.bus.kafka.reader import KafkaReader
from headrace_events.bus.seam import Bus, Membership, Owner, Reader
from headrace_events.records import Partition, Positions, Record
from headrace_events.topics import Keeps, Topic
from headrace_model.errors import Unreachable, UsageError

DEFAULT_PARTITIONS = 4
_SERVER = re.compile(r"(\[[0-9a-fA-F:]+\]|[\w.-]+)(:\d{1,5})?")

_NO_EXPIRY = {"retention.ms": "-1", "retention.bytes": "-1", "max.message.bytes": "1048588"}
# Only closed segments are trimmed or compacted, so close them often enough.
_SHORT_SEGMENTS = {"segment.ms": str(3600_000), "segment.bytes": str(128 * 2**20)}
_TOPIC_SETTINGS = {
    Keeps.ALL: {"cleanup.policy": "delete", **_NO_EXPIRY},
    Keeps.UNTIL_CONSUMED: {"cleanup.policy": "delete", **_NO_EXPIRY, **_SHORT_SEGMENTS},
    Keeps.BRIEFLY: {"cleanup.policy": "delete", "retention.ms": str(3600_000), **_SHORT_SEGMENTS},
    Keeps.LATEST_PER_KEY: {
        "cleanup.policy": "compact",
        "delete.retention.ms": str(ownership.TOMBSTONE_SECONDS * 1000),
        **_NO_EXPIRY,
        **_SHORT_SEGMENTS,
    },
}


class KafkaBus(Bus):
    def __init__(self, clients: Clients, admin: Any, offsets: Any) -> None:
        self.address = clients.address
        self.cache_root = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "headrace")
        self._clients = clients
        self._admin = admin
        # Its own connection: a reader's is held by its long poll.
        self._offsets = offsets
        self._producer: Any = None
        self._starting = asyncio.Lock()

    @classmethod
    @asynccontextmanager
    async def open(cls, servers: str, namespace: str) -> AsyncIterator[Bus]:
        servers = servers.rstrip("/").replace(" ", "")
        if not all(map(_SERVER.fullmatch, servers.split(","))):
            raise UsageError("A Kafka bus is written kafka://host:port[,host:port].")
        clients = Clients(servers, namespace)
        async with AsyncExitStack() as stack:
            admin = await stack.enter_async_context(
                clients.started(clients.admin(), CONNECT_SECONDS)
            )
            offsets = await stack.enter_async_context(
                clients.started(clients.consumer(isolation_level="read_uncommitted"))
            )
            bus = cls(clients, admin, offsets)
            stack.push_async_callback(lambda: bus._drop_producer(bus._producer))
            yield bus

    async def create(self, topics: Collection[Topic], partitions: int | None) -> None:
        async with self._clients.calling():
            replicas = min(len((await self._admin.describe_cluster())["brokers"]), 3)
            response = await self._admin.create_topics(
                [self._describe(topic, partitions, replicas) for topic in topics]
            )
            # Refusals come back as data, not as an exception.
            for name, code, reason in response.topic_errors:
                if code and for_code(code) is not TopicAlreadyExistsError:
                    raise Unreachable(f"Kafka at {self.address} refused topic {name}: {reason}")
            while {topic.name for topic in topics} - (await self.layout()).keys():
                await asyncio.sleep(0.02)

    def _describe(self, topic: Topic, partitions: int | None, replicas: int) -> Any:
        count = (partitions or DEFAULT_PARTITIONS) if topic.is_partitioned else 1
        settings = _TOPIC_SETTINGS[topic.keeps] | {"min.insync.replicas": str(max(1, replicas - 1))}
        return NewTopic(self._clients.prefix + topic.name, count, replicas, topic_configs=settings)

    async def layout(self) -> dict[str, int]:
        # Asking for topics by name would make a default broker create them, wrongly set up.
        async with self._clients.calling():
            topics = await self._admin.describe_topics()
        return {
            topic["topic"].removeprefix(self._clients.prefix): len(topic["partitions"])
            for topic in topics
            if topic["topic"].startswith(self._clients.prefix) and topic["partitions"]
        }

    async def identity(self) -> object:
        async with self._clients.calling(CONNECT_SECONDS):
            return (await self._admin.describe_cluster())["cluster_id"]

    async def publish(self, records: Sequence[Record]) -> list[int]:
        async with self._starting:
            self._producer = self._producer or await self._clients.start(self._clients.producer())
        producer = self._producer
        try:
            async with self._clients.calling():
                return await self._clients.send_all(producer, records)
        except Unreachable:
            # After a gap in its sequence numbers, an idempotent producer never recovers.
            await self._drop_producer(producer)
            raise

    async def _drop_producer(self, producer: Any) -> None:
        if producer is not None and producer is self._producer:
            self._producer = None
            await discard(producer)

    async def ends(self, partitions: Collection[Partition]) -> Positions:
        located = {self._clients.locate(partition): partition for partition in partitions}
        async with self._clients.calling():
            ends = await self._offsets.end_offsets(list(located))
        return {located[each]: end for each, end in ends.items()}

    async def trim(self, before: Positions) -> None:
        locate = self._clients.locate
        async with self._clients.calling():
            await self._admin.delete_records(
                {locate(partition): RecordsToDelete(at) for partition, at in before.items()}
            )

    def read(
        self, start: Positions, group: str | None = None
    ) -> AbstractAsyncContextManager[Reader]:
        return KafkaReader.open(self._clients, start, group)

    def join(self, changelog: Topic) -> AbstractAsyncContextManager[Membership]:
        return KafkaMembership.open(self._clients, changelog.name)

    def own(self, changelog: Partition, cache: Path) -> AbstractAsyncContextManager[Owner]:
        return ownership.own(self._clients, changelog, cache, self.ends)
