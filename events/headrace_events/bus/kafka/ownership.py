"""Owning a partition: a transactional id fences the last owner, and a changelog holds state."""

import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    suppress,
)
from pathlib import Path

from headrace_events.bus.interface import Bus, LogChanged, Owner
from headrace_events.bus.kafka.clients import REQUEST_SECONDS, Clients
from headrace_events.bus.kafka.state_cache import SCHEMA, StateCache
from headrace_events.records import Partition, Record, StoredState
from headrace_events.system.file_locks import try_lock
from headrace_events.system.sqlite import CacheDamaged, Database, delete_database
from headrace_model.errors import Unreachable

_FIRST_WINDOW = 4


@asynccontextmanager
async def own(
    bus: Bus, clients: Clients, changelog: Partition, folder: Path, tombstone_seconds: float
) -> AsyncIterator[Owner]:
    # Starting the producer settles any transaction of its predecessor, so it comes first.
    async with (
        clients.started(clients.producer(clients.prefix + _name(changelog))) as producer,
        _open_cache(bus, changelog, folder) as cache,
    ):
        end = await bus.ends([changelog])
        start = await cache.resume_from(end[changelog], tombstone_seconds)
        async with bus.read({changelog: start}) as reader:
            async for batch in reader.until(end):
                if batch:
                    changes = {(each.key or b"").decode(): each.value for each in batch}
                    await cache.apply(changes, batch[-1].offset + 1)

        async def commit(records: Sequence[Record], changes: Mapping[str, bytes | None]) -> None:
            logged = [Record(changelog, key.encode(), value) for key, value in changes.items()]
            async with clients.calling(needs="Write"):
                await producer.begin_transaction()
                offsets = await clients.send_all(producer, [*records, *logged])
            # Nobody else writes here, so the state that this builds on has gone from the topic.
            if changes and 0 <= offsets[len(records)] < cache.offset:
                raise LogChanged(changelog)
            # aiokafka would repeat a request that timed out, and the first, arriving late, could
            # then commit half of the next transaction. Giving up first makes a new epoch fence it.
            async with clients.calling(REQUEST_SECONDS, needs="Write"):
                await producer.commit_transaction()
            if changes:
                cache.mark_current()
                await cache.apply(changes, offsets[-1] + 1)

        try:
            yield Owner(cache, commit)
        finally:
            with suppress(Unreachable):
                await cache.save()  # it may turn out to be the only copy


async def fence(clients: Clients, changelog: Partition) -> None:
    """End the owner's open transaction. Its next commit fails, and it takes the partition anew."""
    async with clients.started(clients.producer(clients.prefix + _name(changelog))):
        pass


async def last_committed(bus: Bus, changelog: Partition, key: str) -> bytes | None:
    """Reads backwards, a window at a time, as the key is one that most commits write."""
    end, window = (await bus.ends([changelog]))[changelog], _FIRST_WINDOW
    while end > 0:
        start, found = max(0, end - window), []
        async with bus.read({changelog: start}) as reader:
            async for batch in reader.until({changelog: end}):
                found += [each.value for each in batch if each.key == key.encode()][-1:]
        if found:
            return found[-1]
        end, window = start, 8 * window
    return None


@asynccontextmanager
async def cached_states(changelog: Partition, folder: Path) -> AsyncIterator[list[StoredState]]:
    async with AsyncExitStack() as opened:
        states: list[StoredState] = []
        for file in filter(Path.exists, (_file(changelog, folder), _set_aside(changelog, folder))):
            with suppress(CacheDamaged):
                database = await opened.enter_async_context(_open(file))
                states.append(StateCache(database))
        yield states


def drop_set_aside(changelog: Partition, folder: Path) -> None:
    delete_database(_set_aside(changelog, folder))


@asynccontextmanager
async def _open_cache(bus: Bus, changelog: Partition, folder: Path) -> AsyncIterator[StateCache]:
    with ExitStack() as held:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not try_lock(folder / f"{_name(changelog)}.owner", held):
            # A stale owner on this machine still has the usual file open.
            folder = Path(held.enter_context(tempfile.TemporaryDirectory(dir=folder)))
        async with _open(_file(changelog, folder)) as database:
            cache = StateCache(database)
            await cache.upgrade()
            if cache.offset and not await _is_copy_of(bus, changelog, cache):
                # Either it is old, and compaction has removed its last record, or it has commits
                # that the changelog has lost. The owner finds out which.
                drop_set_aside(changelog, folder)
                await database.copy_to(_set_aside(changelog, folder))
                await cache.empty()
            yield cache


async def _is_copy_of(bus: Bus, changelog: Partition, cache: StateCache) -> bool:
    # In a cache of 0.1.0, the offset may be past the marker that ends a transaction.
    last = (await bus.stored(changelog, max(0, cache.offset - 2), cache.offset))[-1:]
    return any(cache.get((each.key or b"").decode()) == each.value for each in last)


def _open(file: Path) -> AbstractAsyncContextManager[Database]:
    return Database.open(file, SCHEMA, durable=False)


def _name(changelog: Partition) -> str:
    return f"{changelog.topic}-{changelog.number}"


def _file(changelog: Partition, folder: Path) -> Path:
    return folder / f"{_name(changelog)}.sqlite"


def _set_aside(changelog: Partition, folder: Path) -> Path:
    return folder / f"{_name(changelog)}-earlier.sqlite"
