"""Owning a partition: a transactional id fences the last owner, and a changelog holds state."""

import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

from headrace_events.bus.interface import Bus, Owner
from headrace_events.bus.kafka.clients import REQUEST_SECONDS, Clients
from headrace_events.bus.kafka.state_cache import SCHEMA, StateCache
from headrace_events.records import Partition, Record
from headrace_events.system.file_locks import try_lock
from headrace_events.system.sqlite import Database


@asynccontextmanager
async def own(
    bus: Bus, clients: Clients, changelog: Partition, folder: Path
) -> AsyncIterator[Owner]:
    name = f"{changelog.topic}-{changelog.number}"
    # Starting the producer settles any transaction of its predecessor, so it comes first.
    async with (
        clients.started(clients.producer(clients.prefix + name)) as producer,
        _open_cache(folder, name) as cache,
    ):
        end = await bus.ends([changelog])
        start = await cache.resume_from(end[changelog])
        async with bus.read({changelog: start}) as reader:
            async for batch in reader.until(end):
                changes = {(each.key or b"").decode(): each.value for each in batch}
                await cache.apply(changes, reader.positions[changelog])

        async def commit(records: Sequence[Record], changes: Mapping[str, bytes | None]) -> None:
            logged = [Record(changelog, key.encode(), value) for key, value in changes.items()]
            async with clients.calling(needs="Write"):
                await producer.begin_transaction()
                offsets = await clients.send_all(producer, [*records, *logged])
            # aiokafka would repeat a request that timed out, and the first, arriving late, could
            # then commit half of the next transaction. Giving up first makes a new epoch fence it.
            async with clients.calling(REQUEST_SECONDS, needs="Write"):
                await producer.commit_transaction()
            if changes:
                await cache.apply(changes, offsets[-1] + 1)

        yield Owner(cache, commit)


@asynccontextmanager
async def _open_cache(folder: Path, name: str) -> AsyncIterator[StateCache]:
    with ExitStack() as held:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not try_lock(folder / f"{name}.owner", held):
            # A stale owner on this machine still has the usual file open.
            folder = Path(held.enter_context(tempfile.TemporaryDirectory(dir=folder)))
        async with Database.open(folder / f"{name}.sqlite", SCHEMA, durable=False) as database:
            yield StateCache(database)
