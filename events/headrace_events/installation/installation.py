"""One installation of Headrace: a bus, its topics, and messages on them."""

import secrets
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import msgspec

from headrace_events import topics
from headrace_events.bus import open_bus
from headrace_events.bus.interface import Bus
from headrace_events.clock import Jump, Reading
from headrace_events.codec import batches, encoding
from headrace_events.config.settings import Settings
from headrace_events.installation import identity as stored_identity
from headrace_events.installation.blobs import Blobs
from headrace_events.installation.compacted_topic import CompactedTopic
from headrace_events.installation.identity import STORAGE_FORMAT
from headrace_events.installation.kept_history import WithKept
from headrace_events.installation.layout import (
    count_of,
    describe_mismatch,
    mismatched,
    with_later_topics,
)
from headrace_events.installation.registered_formats import RegisteredFormats
from headrace_events.installation.tokens import tokens_in
from headrace_events.messages.base import Message
from headrace_events.messages.operations import VariableSet
from headrace_events.messages.storage import InstallationCreated, RestoreBegun
from headrace_events.records import Delivery, Partition, Record
from headrace_events.system import uptime
from headrace_events.topics import Topic
from headrace_model.errors import NoInstallation, Unreachable, UsageError

_STATUS_TOPICS = (topics.RUN_STATUS.name, topics.TASK_STATUS.name, topics.ALERTS.name)
_CACHED_ROUTES = 1024


class Installation:
    def __init__(self, bus: Bus, settings: Settings, identity: InstallationCreated) -> None:
        self.bus = bus
        self.settings = settings
        self.partition_count = identity.partitions
        self.blobs = Blobs(bus, identity.partitions)
        self.variables = CompactedTopic(bus, topics.VARIABLES, _variables_in)
        self.tokens = CompactedTopic(bus, topics.TOKENS, tokens_in)
        self.id = identity.id
        self._asset_partitions = identity.partitions
        # The last jump for which this process sent an alert, and the inputs of the sender.
        self.alerted_jump: tuple[Jump, tuple[Partition, ...]] | None = None
        self._source = f"/headrace/{settings.namespace}"
        self._route = lru_cache(_CACHED_ROUTES)(self._find_route)

    @cached_property
    def formats(self) -> RegisteredFormats:
        return RegisteredFormats(self.settings)

    def now(self) -> datetime:
        """The services' one clock, which the simulation replaces."""
        return datetime.now(UTC)

    def read_clock(self) -> Reading:
        return Reading(*uptime.time_and_uptime(self.now), uptime.boot())

    def ignored_settings(self) -> list[str]:
        """A warning for each setting that applies only when an installation is created."""
        if self.settings.partitions in (None, self.partition_count):
            return []
        return [
            f"The setting partitions is {self.settings.partitions}, but this installation was "
            f"created with {self.partition_count}, and keeps them. For another number, use a new "
            "namespace."
        ]

    def cache_folder(self) -> Path:
        """Named by the identity, so that a cache never outlives the topics it was made from."""
        folder = Path(self.settings.cache_dir or self.bus.cache_root).expanduser() / self.id
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(
                f"Cannot keep a cache in {folder}: {error.strerror}. Set HEADRACE_CACHE_DIR."
            ) from error
        return folder

    def partitions(self, topic: Topic) -> list[Partition]:
        """For asset-updates, as of the last look at the layout."""
        count = count_of(topic, self.partition_count)
        count = self._asset_partitions if topic is topics.ASSET_UPDATES else count
        return [Partition(topic.name, number) for number in range(count)]

    async def refresh_layout(
        self, among: Collection[Topic] = (topics.ASSET_UPDATES,)
    ) -> dict[str, int]:
        """Others may add partitions to asset-updates. Headrace reads those, and writes to none."""
        return self.note_layout(await self.bus.layout(among))

    def note_layout(self, layout: dict[str, int]) -> dict[str, int]:
        if count := layout.get(topics.ASSET_UPDATES.name):
            self._asset_partitions = max(count, self.partition_count)
        return layout

    def partition_for(self, topic: Topic, key: str) -> Partition:
        count = count_of(topic, self.partition_count)
        return Partition(topic.name, topics.partition_of(key, count))

    def records(self, messages: Iterable[Message]) -> list[Record]:
        """With as many of them in batches as their kinds and their order allow."""
        return batches.gather(map(self.encode, messages))

    def encode(self, message: Message) -> Record | batches.Member:
        """The part of `records` that can fail. `batches.gather` is the rest."""
        if type(message) in batches.KINDS:
            return batches.member(*self._route(message.topic.name, message.record_key), message)
        return self.record(message)

    def record(self, message: Message) -> Record:
        """The message alone, in no batch."""
        partition, key = self._route(message.topic.name, message.record_key)
        status_format = self.settings.status_format if partition.topic in _STATUS_TOPICS else None
        if status_format == "confluent":
            value, named = encoding.to_confluent(message, self.formats.ids[type(message)])
            headers = encoding.headers(message, self._source, "application/avro")
            return Record(partition, key, value, [*headers, *named])
        if status_format == "json":
            value, content_type = encoding.to_json(message), "application/json"
        else:
            value, content_type = encoding.to_avro(message), "application/avro"
        if partition.topic in topics.INTERNAL:  # nobody else reads it, so it needs no CloudEvents
            return Record(partition, key, value)
        return Record(partition, key, value, encoding.headers(message, self._source, content_type))

    def _find_route(self, topic: str, key: str) -> tuple[Partition, bytes]:
        return self.partition_for(topics.BY_NAME[topic], key), key.encode()

    def decode_all(self, delivery: Delivery) -> list[Message]:
        """The members of a batch, or the one message of any other record."""
        return encoding.decode_all(delivery)

    async def read_whole(self, topic: Topic) -> AsyncIterator[tuple[Delivery, Message]]:
        if topic is topics.ASSET_UPDATES:
            await self.refresh_layout()
        ends = await self.bus.ends(self.partitions(topic))
        async with self.bus.read(dict.fromkeys(ends, 0)) as reader:
            async for batch in WithKept(self.bus, reader, ends).until(ends):
                for record in encoding.decode_public(batch):
                    yield record

    async def publish(self, *messages: Message) -> list[int]:
        """Gives the offset of each record, and a batch is one record."""
        is_confluent = self.settings.status_format == "confluent"
        if is_confluent and any(each.topic.name in _STATUS_TOPICS for each in messages):
            await self.formats.register()  # only the planner and the trigger service have already
        return await self.bus.publish(self.records(messages))


def _variables_in(latest: Iterable[VariableSet]) -> dict[str, Any]:
    return {it.name: msgspec.json.decode(it.value) for it in latest if it.value is not None}


@asynccontextmanager
async def connect(
    settings: Settings, *, create: bool = False, even_if_broken: bool = False
) -> AsyncIterator[Installation]:
    """Only `create` makes an installation, so that no event goes to a bus that nobody reads.

    With `create`, the topics' settings are checked too, which would slow a short command.
    """
    async with open_bus(settings.bus, settings.namespace, create=create, settings=settings) as bus:
        layout = await bus.layout()
        identity = await _read_identity(bus) if topics.INSTALLATION.name in layout else None
        if identity is None and create:
            identity = await _create(bus, settings.partitions, layout)
        if identity is None:
            raise NoInstallation(
                f"There is no Headrace installation at {bus.address} in the namespace "
                f"{settings.namespace!r}. Create one with `headrace up` or `headrace deploy`."
            )
        if mismatched(layout, identity.partitions) and not even_if_broken:
            layout = await bus.layout()  # it may have been made since we looked
            _require_intact(with_later_topics(layout), identity.partitions, bus.address)
            if missing := [each for each in topics.ADDED_LATER if each.name not in layout]:
                await bus.create(missing, identity.partitions)
        if create:
            await bus.create(topics.ALL, identity.partitions)
        installation = Installation(bus, settings, identity)
        installation.note_layout(layout)
        yield installation


async def _read_identity(bus: Bus) -> InstallationCreated | None:
    found = await stored_identity.read(bus)
    if isinstance(found, RestoreBegun):
        raise Unreachable(
            f"A restore to {bus.address} has not finished. Wait for it, or if it was interrupted, "
            "run `headrace restore` again."
        )
    return found


async def _create(
    bus: Bus, partitions: int | None, layout: dict[str, int]
) -> InstallationCreated | None:
    # Several processes may be creating at once: whoever makes this topic sets the count for all.
    # Topics that exist already are passed too, so that they are checked before any is added.
    first = [each for each in topics.ALL if each is topics.RUN_REQUESTS or each.name in layout]
    await bus.create(first, partitions)
    while topics.RUN_REQUESTS.name not in layout:  # each broker learns of it in its own time
        layout = await bus.layout()
    partitions = layout[topics.RUN_REQUESTS.name]
    existing = [each for each in topics.ALL if each.name in layout]
    for topic in mismatched(layout, partitions, among=existing):
        raise UsageError(
            f"The topic {topic.name} at {bus.address} exists with {layout[topic.name]} partitions, "
            f"and needs {count_of(topic, partitions)}. Change or delete it, or use a new namespace."
        )
    await bus.create(topics.ALL, partitions)
    created = InstallationCreated(secrets.token_hex(8), STORAGE_FORMAT, partitions)
    await stored_identity.write(bus, created)
    return await _read_identity(bus)


def _require_intact(layout: dict[str, int], partitions: int, address: str) -> None:
    if found := mismatched(layout, partitions):
        raise Unreachable(describe_mismatch(found[0], layout, partitions, address))
