"""The bus on Kafka."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from aiokafka.errors import KafkaTimeoutError

from headrace_events.bus.interface import (
    Bus,
    Cut,
    Loader,
    Membership,
    Owner,
    Reader,
    TakeRecords,
    UserTopic,
)
from headrace_events.bus.kafka import ownership, snapshot
from headrace_events.bus.kafka.admin import Admin
from headrace_events.bus.kafka.aiokafka_internals import Consumer, discard
from headrace_events.bus.kafka.clients import Clients, deliveries
from headrace_events.bus.kafka.loader import KafkaLoader
from headrace_events.bus.kafka.membership import KafkaMembership
from headrace_events.bus.kafka.reader import KafkaReader
from headrace_events.bus.kafka.security import connection_options
from headrace_events.bus.kafka.user_topic import KafkaUserTopic
from headrace_events.config.settings import Settings
from headrace_events.records import Delivery, Partition, Positions, Record, StoredState
from headrace_events.topics import ALL, Topic
from headrace_model.errors import Unreachable


class KafkaBus(Bus):
    def __init__(
        self, clients: Clients, admin: Admin, offsets: Consumer, settings: Settings
    ) -> None:
        self.address = clients.address
        self.cache_root = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "headrace")
        self._clients = clients
        self._admin = admin
        self._settings = settings
        # Its own connection: a reader's is held by its long poll.
        self._offsets = offsets
        self._producer: Any = None
        self._starting = asyncio.Lock()
        self._publishing = 0

    @classmethod
    @asynccontextmanager
    async def open(
        cls, servers: str, namespace: str | None, settings: Settings
    ) -> AsyncIterator["KafkaBus"]:
        clients = Clients(servers, namespace, connection_options(settings))
        async with AsyncExitStack() as stack:
            admin = await stack.enter_async_context(
                clients.started(clients.admin(), clients.connect_seconds)
            )
            offsets = await stack.enter_async_context(
                clients.started(clients.consumer(isolation_level="read_uncommitted"))
            )
            bus = cls(clients, Admin(clients, admin, settings.replicas), offsets, settings)
            stack.push_async_callback(lambda: bus._drop_producer(bus._producer))
            yield bus

    async def create(self, topics: Collection[Topic], partitions: int | None) -> None:
        await self._admin.create(topics, partitions)

    async def layout(self, topics: Collection[Topic] = ALL) -> dict[str, int]:
        return await self._admin.layout(topics)

    async def identity(self) -> object:
        return await self._admin.cluster_id()

    async def publish(self, records: Sequence[Record]) -> list[int]:
        async with self._starting:
            self._producer = self._producer or await self._clients.start(
                self._clients.producer(), on=[record.partition for record in records]
            )
        producer = self._producer
        send = self._clients.send_concurrently if self._publishing else self._clients.send_all
        self._publishing += 1
        try:
            async with self._clients.calling(needs="Write"):
                return await send(producer, records)
        except Unreachable:
            # After a gap in its sequence numbers, an idempotent producer never recovers.
            await self._drop_producer(producer)
            raise
        finally:
            self._publishing -= 1

    async def _drop_producer(self, producer: Any) -> None:
        if producer is not None and producer is self._producer:
            self._producer = None
            await discard(producer)

    async def ends(self, partitions: Collection[Partition]) -> Positions:
        return await self._look_up(self._offsets.end_offsets, partitions)

    async def starts(self, partitions: Collection[Partition]) -> Positions:
        return await self._look_up(self._offsets.beginning_offsets, partitions)

    async def _look_up(
        self, ask: Callable[[list[Any]], Awaitable[Any]], partitions: Collection[Partition]
    ) -> Positions:
        located = {self._clients.locate(partition): partition for partition in partitions}
        async with self._clients.calling(on=partitions):
            while True:
                with suppress(KafkaTimeoutError):  # it gives up sooner than a leader is elected
                    return {located[each]: at for each, at in (await ask(list(located))).items()}
                # Having given up, it would go on asking a frozen broker that has been replaced.
                await self._offsets.refresh_metadata()

    async def stored(self, partition: Partition, start: int, end: int) -> list[Delivery]:
        async with self._clients.calling(needs="Read", on=[partition]):
            found = await self._offsets.fetch_range(self._clients.locate(partition), start, end)
        return deliveries(partition, found)

    async def reported(
        self, group: str, partitions: Collection[Partition]
    ) -> dict[Partition, tuple[int, str]]:
        return await self._admin.group_offsets(group, partitions)

    async def trim(self, before: Positions) -> None:
        await self._admin.trim(before)

    @asynccontextmanager
    async def read(self, start: Positions, group: str | None = None) -> AsyncIterator[Reader]:
        consumer = self._clients.consumer(group_id=group and self._clients.prefix + group)
        async with self._clients.started(consumer):
            yield KafkaReader(self._clients, consumer, start)

    def user_topic(
        self, name: str, login: str | None = None
    ) -> AbstractAsyncContextManager[UserTopic]:
        servers, settings = self._clients.servers, self._settings
        if login is not None:
            return KafkaUserTopic.on_servers(name, servers, login, settings)
        return KafkaUserTopic.open(name, Clients(servers, None, self._clients.security))

    async def snapshot(self, wanted: Collection[Topic], take: TakeRecords) -> Cut:
        return await snapshot.snapshot(self, self._clients, wanted, take)

    @asynccontextmanager
    async def loader(self) -> AsyncIterator[Loader]:
        async with (
            KafkaBus.open(self._clients.servers, None, self._settings) as in_full,
            in_full.loader_for(self._clients.prefix) as loader,
        ):
            yield loader

    @asynccontextmanager
    async def loader_for(self, prefix: str) -> AsyncIterator[Loader]:
        """On a bus with no namespace, which reaches users' topics too."""
        async with AsyncExitStack() as opened:
            loader = KafkaLoader(self, self._admin, self._clients, prefix, opened)
            await loader.start()
            yield loader

    def join(self, changelog: Topic) -> AbstractAsyncContextManager[Membership]:
        return KafkaMembership.open(self._clients, changelog.name)

    @asynccontextmanager
    async def own(self, changelog: Partition, cache: Path) -> AsyncIterator[Owner]:
        kept = await self._admin.tombstone_seconds(changelog.topic)
        async with ownership.own(self, self._clients, changelog, cache, kept) as owner:
            yield owner

    async def committed(self, changelog: Partition, key: str) -> bytes | None:
        return await ownership.last_committed(self, changelog, key)

    def cached_states(
        self, changelog: Partition, cache: Path
    ) -> AbstractAsyncContextManager[list[StoredState]]:
        return ownership.cached_states(changelog, cache)

    def drop_set_aside(self, changelog: Partition, cache: Path) -> None:
        ownership.drop_set_aside(changelog, cache)
