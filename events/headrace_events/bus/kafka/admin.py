"""Lists, creates, checks and trims topics on Kafka."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Any

from aiokafka import errors
from aiokafka.admin import NewTopic, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.protocol.commit import OffsetFetchRequest
from aiokafka.protocol.metadata import MetadataRequest

from headrace_events.bus.kafka import topic_rules
from headrace_events.bus.kafka.aiokafka_internals import AdminClient
from headrace_events.bus.kafka.clients import NOT_CONNECTED, Clients
from headrace_events.bus.kafka.topic_rules import TopicDescription
from headrace_events.records import Partition, Positions
from headrace_events.topics import Retention, Topic
from headrace_model.errors import Unreachable, UsageError

DEFAULT_PARTITIONS = 4
_TRIES = 10
_SET_ON_THE_TOPIC = 1  # a setting's source, in Kafka's protocol
# How a provider turns down a request that it has understood.
_NOT_ALLOWED = {
    errors.InvalidConfigurationError.errno,
    errors.InvalidRequestError.errno,
    errors.PolicyViolationError.errno,
    errors.UnsupportedVersionError.errno,
}
_BY_HAND = "If it lets no client create topics, see docs/reference/platform/managed-kafka.md."


class Admin:
    def __init__(self, clients: Clients, client: AdminClient, replicas: int | None) -> None:
        self._clients = clients
        self._client = client
        self._replicas = replicas
        self._prefix = clients.prefix
        # Where the provider refuses some of our settings, those that it takes.
        self._allowed: dict[tuple[Retention, int], dict[str, str]] = {}

    async def cluster_id(self) -> object:
        async with self._clients.calling(self._clients.connect_seconds):
            return (await self._metadata([]))["cluster_id"]

    async def layout(self, topics: Collection[Topic]) -> dict[str, int]:
        async with self._clients.calling(explained=True):
            found = await self._partitions_of(topics)
        return {topic.name: len(partitions) for topic, partitions in found.items()}

    async def create(self, topics: Collection[Topic], partitions: int | None) -> None:
        """Creates nothing if any of the topics exists with unsafe settings."""
        async with self._clients.calling():
            existing = await self._partitions_of(topics)
        if existing:
            await self._require_safe(existing)
        if missing := [topic for topic in topics if topic not in existing]:
            async with self._clients.calling(needs="Create"):
                brokers = _brokers_in(await self._metadata())
                await self._create_with_replicas(missing, partitions or DEFAULT_PARTITIONS, brokers)
                while len(made := await self._partitions_of(missing)) < len(missing):
                    await asyncio.sleep(0.02)
            if self._allowed:  # only now does it show what it has put in place of the others
                await self._require_safe(made)

    async def tombstone_seconds(self, topic: str) -> float:
        name, shown = self._prefix + topic, {}
        async with self._clients.calling():
            # `doctor` owns partitions too, and need not have the right to read settings.
            with suppress(errors.TopicAuthorizationFailedError):
                shown = _shown((await self._settings_of([name]))[name])
        return topic_rules.tombstone_seconds(shown)

    async def delete(self, topics: Collection[Topic]) -> None:
        if not topics:
            return
        async with self._clients.calling(needs="Delete"):
            if names := [self._prefix + each.name for each in await self._partitions_of(topics)]:
                response = await with_retries(lambda: self._client.delete_topics(names))
                codes = dict(response.topic_error_codes)
                require_access(codes)
                for code in set(codes.values()) - {0, errors.UnknownTopicOrPartitionError.errno}:
                    raise errors.for_code(code)()
            while await self._partitions_of(topics):
                await asyncio.sleep(0.02)

    async def trim(self, before: Positions) -> None:
        cuts = {self._clients.locate(each): RecordsToDelete(at) for each, at in before.items()}
        async with self._clients.calling(needs="Delete", on=before):
            await with_retries(lambda: self._client.delete_records(cuts))

    async def group_offsets(
        self, group: str, partitions: Collection[Partition]
    ) -> dict[Partition, tuple[int, str]]:
        """With the note on each."""
        group = self._prefix + group
        located = {self._clients.locate(each): each for each in partitions}
        request = OffsetFetchRequest(group, [(topic, [number]) for topic, number in located])
        async with self._clients.calling(needs="Read"):
            rows = await ask_coordinator(self._client, group, request)
        return {located[t, n]: (at, note or "") for t, n, at, note, _ in rows if at >= 0}

    async def _create_with_replicas(
        self, topics: Collection[Topic], partitions: int, brokers: int
    ) -> None:
        addresses = len(set(self._clients.servers.split(",")))
        for replicas in topic_rules.replicas_to_try(self._replicas, brokers, addresses):
            refused = await self._request_allowed(topics, partitions, replicas)
            require_access({name: code for name, code, _ in refused})
            if not refused:
                return
            name, code, reason = refused[0]
            if code != errors.InvalidReplicationFactorError.errno:
                reason = (reason or errors.for_code(code).__name__).rstrip(".")
                raise Unreachable(
                    f"Kafka at {self._clients.address} refused topic {name}: {reason}. {_BY_HAND}"
                )
        raise Unreachable(
            f"Kafka at {self._clients.address} has too few brokers for {replicas} replicas of "
            f"{name}. Start the others, or set `replicas` to the number that it is meant to have."
        )

    async def _request_allowed(
        self, topics: Collection[Topic], partitions: int, replicas: int
    ) -> list[tuple[str, int, str]]:
        """Where a topic is refused, asks again without the settings that are the cause."""

        def new(topic: Topic, settings: dict[str, str] | None = None) -> Any:
            usual = topic_rules.settings_for(topic.retention, replicas)
            settings = settings or self._allowed.get((topic.retention, replicas), usual)
            count = partitions if topic.is_partitioned else 1
            return NewTopic(self._prefix + topic.name, count, replicas, topic_configs=settings)

        async def accepts(topic: Topic, settings: dict[str, str]) -> bool:
            refused = await self._request([new(topic, settings)], validate_only=True)
            return not any(code in _NOT_ALLOWED for _, code, _ in refused)

        refused = await self._request(list(map(new, topics)))
        names = {name for name, code, _ in refused if code in _NOT_ALLOWED}
        samples = {each.retention: each for each in topics if self._prefix + each.name in names}
        for retention, topic in samples.items():
            wanted = topic_rules.settings_for(retention, replicas)
            allowed = await topic_rules.allowed_settings(wanted, partial(accepts, topic))
            if allowed is None:
                return refused
            self._allowed[retention, replicas] = allowed
        return await self._request(list(map(new, topics))) if samples else refused

    async def _request(
        self, new: list[Any], *, validate_only: bool = False
    ) -> list[tuple[str, int, str]]:
        """Gives the errors, which aiokafka returns and does not raise."""
        create = partial(self._client.create_topics, new, validate_only=validate_only)
        try:
            response = await with_retries(create)
        except errors.IncompatibleBrokerVersion:
            raise Unreachable(
                f"Kafka at {self._clients.address} takes no request to create {new[0].name}. "
                + _BY_HAND
            ) from None
        fine = (errors.NoError.errno, errors.TopicAlreadyExistsError.errno)
        return [each for each in response.topic_errors if each[1] not in fine]

    async def _require_safe(self, topics: dict[Topic, list[Any]]) -> None:
        async with self._clients.calling(needs="DescribeConfigs"):
            described = await self._settings_of([self._prefix + topic.name for topic in topics])
        unsafe, unchecked = [], set()
        for topic, partitions in topics.items():
            name = self._prefix + topic.name
            # The least, since a partition that is being moved has more for a while.
            replicas = min(len(partition["replicas"]) for partition in partitions)
            settings = _shown(described[name])
            inherited = {entry[0] for entry in described[name] if entry[3] != _SET_ON_THE_TOPIC}
            found = TopicDescription(name, topic.retention, replicas, settings, inherited)
            unsafe += topic_rules.unsafe_settings(found)
            unchecked.update(topic_rules.unchecked_settings(found))
        if unchecked:
            logging.getLogger("headrace").warning(
                f"Kafka at {self._clients.address} does not show {' or '.join(sorted(unchecked))} "
                "of its topics. Make sure that they are as "
                "docs/reference/platform/managed-kafka.md says, or records will expire while they "
                "are needed."
            )
        if unsafe:
            text = f"Topics at {self._clients.address} have unsafe settings.\n"
            text += topic_rules.explain(unsafe, self._clients.servers)
            if not all(each.is_tolerated for each in unsafe):
                raise UsageError(text)
            logging.getLogger("headrace").warning(text)

    async def _settings_of(self, names: Collection[str]) -> dict[str, list[Any]]:
        resources = [ConfigResource(ConfigResourceType.TOPIC, name) for name in names]
        while True:
            try:
                (response,) = await with_retries(lambda: self._client.describe_configs(resources))
            except errors.IncompatibleBrokerVersion:
                return {name: [] for name in names}
            codes = {name: code for code, _, _, name, _ in response.resources}
            require_access(codes)
            failures = {errors.for_code(code) for code in set(codes.values()) - {0, *_NOT_ALLOWED}}
            if not failures:
                return {name: entries for *_, name, entries in response.resources}
            # The broker that was asked may not have heard of a new topic yet.
            for failure in failures - {errors.UnknownTopicOrPartitionError}:
                raise failure
            await asyncio.sleep(0.02)

    async def _metadata(self, topics: list[str] | None = None) -> Any:
        # With the public calls, a broker would auto-create a missing topic, with wrong settings.
        request = MetadataRequest(topics, allow_auto_topic_creation=False)
        return (await with_retries(lambda: self._client.send(request))).to_object()

    async def _partitions_of(self, topics: Collection[Topic]) -> dict[Topic, list[Any]]:
        """Asked for by name: a shared cluster's list is long, and hides what we may not see."""
        named = {self._prefix + topic.name: topic for topic in topics}
        found = (await self._metadata(list(named)))["topics"]
        require_access({each["topic"]: each["error_code"] for each in found})
        return {named[each["topic"]]: each["partitions"] for each in found if each["partitions"]}


async def with_retries(call: Callable[[], Awaitable[Any]]) -> Any:
    """aiokafka asks one broker, once. That one may be down, or have ended our SASL session."""
    for _ in range(_TRIES - 1):
        try:
            return await call()
        except (*NOT_CONNECTED, errors.RequestTimedOutError):
            await asyncio.sleep(0.02)
    return await call()


async def ask_coordinator(client: AdminClient, group: str, request: Any) -> list[tuple[Any, ...]]:
    """A row for each partition, from its topic to its error code. It retries without end.

    aiokafka's own calls would hide an error of the whole group.
    """
    while True:
        try:
            response = await client.send(request, await client.find_coordinator(group))
            rows = [(topic, *row) for topic, rows in response.topics for row in rows]
            for code in (getattr(response, "error_code", 0), *(row[-1] for row in rows)):
                if code:
                    raise errors.for_code(code)()
            return rows
        except errors.GroupAuthorizationFailedError as error:
            raise type(error)(group) from None
        except errors.KafkaError as error:
            if not error.retriable:
                raise
        await asyncio.sleep(0.05)


def require_access(codes: dict[str, int]) -> None:
    denial = errors.TopicAuthorizationFailedError
    if denied := sorted(name for name, code in codes.items() if code == denial.errno):
        raise denial(denied[0] + (f" and {len(denied) - 1} more" if denied[1:] else ""))


def _shown(entries: list[Any]) -> dict[str, str]:
    return topic_rules.shown_settings({name: value for name, value, *_ in entries})


def _brokers_in(metadata: Any) -> int:
    """Those that are up, and those that hold a replica of any topic we can see."""
    partitions = [partition for topic in metadata["topics"] for partition in topic["partitions"]]
    holding = {broker for partition in partitions for broker in partition["replicas"]}
    return len(holding | {broker["node_id"] for broker in metadata["brokers"]})
