"""A user's topic on Kafka: the installation's cluster, or another."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from typing import Any

from aiokafka import errors
from aiokafka.partitioner import DefaultPartitioner
from aiokafka.protocol.commit import OffsetCommitRequest

from headrace_events import topics
from headrace_events.bus.interface import UserTopic
from headrace_events.bus.kafka.admin import ask_coordinator, require_access, with_retries
from headrace_events.bus.kafka.aiokafka_internals import AdminClient, Consumer
from headrace_events.bus.kafka.clients import CALL_SECONDS, Clients, deliveries
from headrace_events.bus.kafka.security import options_for_login
from headrace_events.bus.kafka.topic_metadata import TopicMetadataRequest, id_of
from headrace_events.config.settings import Settings
from headrace_events.records import Delivery, Extent, Offsets, Partition, Record
from headrace_model.errors import NotFound
from headrace_model.limits import MIB

# A fetch that is sent while one partition's records are still buffered holds that partition up.
_FETCH_WAIT_MS = 250
_FEWEST_RECORDS, _MOST_RECORDS = 16, 20_000
_ENOUGH_BYTES = 4 * MIB
_CREATION_TRIES = 20


class KafkaUserTopic(UserTopic):
    def __init__(
        self, name: str, clients: Clients, admin: AdminClient, opened: AsyncExitStack
    ) -> None:
        self._name = name
        self._clients = clients
        self._admin = admin
        self._opened = opened
        self._consumers: dict[str, Consumer] = {}
        self._fetched_to: Offsets = {}
        # A fetch is bounded as it is compressed, so its records are unpacked a few at a time.
        self._records_at_once = _FEWEST_RECORDS

    @classmethod
    def on_servers(
        cls, name: str, servers: str, login: str | None, own: Settings
    ) -> AbstractAsyncContextManager[UserTopic]:
        security = options_for_login(login, own)
        return cls.open(name, Clients(servers.removeprefix("kafka://"), None, security))

    @classmethod
    @asynccontextmanager
    async def open(cls, name: str, clients: Clients) -> AsyncIterator[UserTopic]:
        async with AsyncExitStack() as opened:
            admin = await opened.enter_async_context(
                clients.started(clients.admin(), clients.connect_seconds)
            )
            topic = cls(name, clients, admin, opened)
            topics.require_user_topic(name, await topic._installation())
            yield topic

    async def _installation(self) -> str | None:
        """The namespace of the installation that the topic is part of, whichever that is."""
        if not (namespace := topics.namespace_of(self._name)):
            return None
        found = await self._ask_about(f"{namespace}.{topics.TRIGGER_STATE.name}")
        return namespace if found["partitions"] else None

    async def extent(self) -> Extent | None:
        found = await self._describe()
        if not (count := len(found["partitions"])):
            return None
        consumer = await self._consumer("offsets")
        starts = await self._look_up(consumer.beginning_offsets, count)
        return Extent(id_of(found), starts, await self._look_up(consumer.end_offsets, count))

    async def generation(self) -> object:
        """A log is only ever cut short when its leader changes."""
        found = await self._describe()
        epochs = {each["partition"]: each.get("leader_epoch") for each in found["partitions"]}
        return id_of(found), epochs

    async def offsets_at(self, time: float) -> Offsets:
        if (extent := await self.extent()) is None:
            return {}
        consumer = await self._consumer("offsets")
        found = await self._look_up(
            lambda partitions: consumer.offsets_for_times(
                dict.fromkeys(partitions, int(time * 1e3))
            ),
            len(extent.ends),
        )
        return {n: min(found[n].offset, end) if found[n] else end for n, end in extent.ends.items()}

    async def fetch(self, start: Offsets, seconds: float) -> tuple[list[Delivery], Offsets]:
        consumer = await self._consumer("records")
        located = {number: self._locate(number) for number in start}
        fetched = {}
        async with self._calling("Read", seconds + CALL_SECONDS):
            if start.keys() != self._fetched_to.keys():
                consumer.assign(list(located.values()))
                self._fetched_to = {}
            for number, offset in start.items():
                if offset != self._fetched_to.get(number):
                    consumer.seek(located[number], offset)
            with suppress(errors.OffsetOutOfRangeError):
                fetched = await consumer.getmany(
                    timeout_ms=seconds * 1000, max_records=self._records_at_once
                )
        self._fetched_to = {n: consumer.known_position(at) or 0 for n, at in located.items()}
        records = [it for at, batch in fetched.items() for it in deliveries(Partition(*at), batch)]
        if records:
            size = sum([len(each.value or b"") for each in records])
            fitting = _ENOUGH_BYTES * len(records) // (size + 1)
            most = min(fitting, 4 * self._records_at_once, _MOST_RECORDS)
            self._records_at_once = max(most, _FEWEST_RECORDS)
        return records, dict(self._fetched_to)

    async def report(self, group: str, offsets: Offsets) -> None:
        """Not through the consumer, which could then not read without the right to the group."""
        partitions = [(number, offset, "") for number, offset in offsets.items()]
        request = OffsetCommitRequest(group, -1, "", -1, [(self._name, partitions)])
        async with self._calling("Read"):
            await ask_coordinator(self._admin, group, request)

    async def produce(self, records: Sequence[tuple[bytes | None, bytes | None]]) -> None:
        # As for any producer, the broker's auto.create.topics.enable decides.
        for _ in range(_CREATION_TRIES):
            if found := (await self._describe(may_create=True))["partitions"]:
                break
            await asyncio.sleep(0.05)
        else:
            raise NotFound(
                f"There is no topic {self._name} at {self._clients.address}. Create it with "
                "Kafka's own tools."
            )
        numbers, choose = list(range(len(found))), DefaultPartitioner()
        placed = [
            Record(Partition(self._name, choose(key, numbers, numbers)), key, value)
            for key, value in records
        ]
        starting = self._clients.started(self._clients.producer())
        async with starting as producer, self._calling("Write"):
            await self._clients.send_all(producer, placed)

    async def _describe(self, *, may_create: bool = False) -> Any:
        found = await self._ask_about(self._name, may_create=may_create)
        async with self._calling():
            require_access({self._name: found["error_code"]})
        return found

    async def _ask_about(self, name: str, *, may_create: bool = False) -> Any:
        request = TopicMetadataRequest(name, may_create=may_create)
        async with self._calling(explained=True):
            return (await with_retries(lambda: self._admin.send(request))).to_object()["topics"][0]

    async def _look_up(self, ask: Callable[[list[Any]], Awaitable[Any]], count: int) -> Any:
        partitions = [self._locate(number) for number in range(count)]
        consumer = await self._consumer("offsets")
        async with self._calling():
            # Or it would ask for every topic's metadata, and not know of new partitions.
            if consumer.assignment() != set(partitions):
                consumer.assign(partitions)
                consumer.pause(*partitions)
                for each in partitions:
                    consumer.seek(each, 0)
            return {at.partition: found for at, found in (await ask(partitions)).items()}

    async def _consumer(self, purpose: str) -> Consumer:
        """There are two, as the connection of the one that fetches is held by its long poll."""
        if purpose not in self._consumers:
            consumer = self._clients.consumer(
                auto_offset_reset="none", fetch_max_wait_ms=_FETCH_WAIT_MS
            )
            started = self._clients.started(consumer)
            self._consumers[purpose] = await self._opened.enter_async_context(started)
        return self._consumers[purpose]

    def _locate(self, number: int) -> Any:
        return self._clients.locate(Partition(self._name, number))

    def _calling(
        self, needs: str = "Describe", seconds: float | None = None, *, explained: bool = False
    ) -> AbstractAsyncContextManager[None]:
        on = [Partition(self._name, 0)]
        return self._clients.calling(seconds, needs=needs, on=on, explained=explained)
