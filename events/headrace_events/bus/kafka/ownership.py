"""Owning a partition: a transactional id fences the last owner, and a changelog holds state."""

import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from headrace_events.bus.interface import Owner, Writer
from headrace_events.bus.kafka.clients import REQUEST_SECONDS, Clients
from headrace_events.bus.kafka.reader import KafkaReader
from headrace_events.bus.kafka.state_cache import SCHEMA, StateCache
from headrace_events.records import Partition, Positions, Record
from headrace_events.system.file_locks import try_lock
from headrace_events.system.sqlite import Database


@asynccontextmanager
async def own(
    clients: Clients,
    changelog: Partition,
    folder: Path,
    ends: Callable[[Sequence[Partition]], Awaitable[Positions]],
) -> AsyncIterator[Owner]:
    name = f"{changelog.topic}-{changelog.number}"
    # Starting the producer settles any transaction of its predecessor, so it comes first.
    async with (
        clients.started(clients.producer(clients.prefix + name)) as producer,
        _open_cache(folder, name) as cache,
    ):
        end = await ends([changelog])
        start = await cache.resume_from(end[changelog])
        async with KafkaReader.open(clients, {changelog: start}) as reader:
            async for batch in reader.until(end):
                changes = {(each.key or b"").decode(): each.value for each in batch}
                await cache.apply(changes, reader.positions[changelog])
        yield Owner(cache, _Writer(clients, producer, changelog, cache))


@asynccontextmanager
async def _open_cache(folder: Path, name: str) -> AsyncIterator[StateCache]:
    with ExitStack() as held:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not try_lock(folder / f"{name}.owner", held):
            # A stale owner on this machine still has the usual file open.
            folder = Path(held.enter_context(tempfile.TemporaryDirectory(dir=folder)))
        async with Database.open(folder / f"{name}.sqlite", SCHEMA, durable=False) as database:
            yield StateCache(database)


@dataclass
class _Writer(Writer):
    clients: Clients
    producer: Any
    changelog: Partition
    cache: StateCache

    async def commit(self, records: Sequence[Record], changes: Mapping[str, bytes | None]) -> None:
        logged = [Record(self.changelog, key.encode(), value) for key, value in changes.items()]
        async with self.clients.calling(needs="Write"):
            await self.producer.begin_transaction()
            offsets = await self.clients.send_all(self.producer, [*records, *logged])
        # aiokafka would repeat a request that timed out, and the first, arriving late, could
        # then commit half of the next transaction. Giving up first makes a new epoch fence it.
        async with self.clients.calling(REQUEST_SECONDS, needs="Write"):
            await self.producer.commit_transaction()
        if changes:
            await self.cache.apply(changes, offsets[-1] + 1)
