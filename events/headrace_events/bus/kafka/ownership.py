"""Owning a partition: a transactional id fences the last owner, and a changelog holds state."""

import sqlite3
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from headrace_events.bus import state_table
from headrace_events.bus.kafka.clients import REQUEST_SECONDS, Clients
from headrace_events.bus.kafka.reader import KafkaReader
from headrace_events.bus.kafka.topic_rules import TOMBSTONE_SECONDS
from headrace_events.bus.locks import try_lock
from headrace_events.bus.seam import Owner, Writer
from headrace_events.database import Database
from headrace_events.records import Partition, Positions, Record

_SCHEMA = f"""
{state_table.SCHEMA};
CREATE TABLE IF NOT EXISTS progress (id INTEGER PRIMARY KEY, offset INTEGER, current_at REAL)
"""


class StateCache:
    """A local copy of one changelog partition, which knows how far into it it is."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.table = state_table.StateTable(database, partition=0)

    async def resume_from(self, end: int) -> int:
        """Where to read on from. A copy that cannot be brought up to date is emptied first."""
        rows = self._database.rows("SELECT offset, current_at FROM progress")
        # An older copy may have missed deletions whose tombstones are gone by now.
        if rows and rows[0][0] <= end and time.time() - rows[0][1] < TOMBSTONE_SECONDS / 2:
            return int(rows[0][0])

        def empty(connection: sqlite3.Connection) -> None:
            connection.execute("DELETE FROM state")
            connection.execute("DELETE FROM progress")

        await self._database.write(empty)
        return 0

    async def apply(self, changes: Mapping[str, bytes | None], offset: int) -> None:
        def write(connection: sqlite3.Connection) -> None:
            self.table.apply(connection, changes)
            connection.execute("REPLACE INTO progress VALUES (0, ?, ?)", (offset, time.time()))

        await self._database.write(write)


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
        yield Owner(cache.table, _Writer(clients, producer, changelog, cache))


@asynccontextmanager
async def _open_cache(folder: Path, name: str) -> AsyncIterator[StateCache]:
    async with AsyncExitStack() as stack:
        held = stack.enter_context(ExitStack())
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not try_lock(folder / f"{name}.owner", held):
            # A stale owner on this machine still has the usual file open.
            folder = Path(held.enter_context(tempfile.TemporaryDirectory(dir=folder)))
        path = folder / f"{name}.sqlite"
        yield StateCache(
            await stack.enter_async_context(Database.open(path, _SCHEMA, durable=False))
        )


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
