"""The bus in one SQLite file, with every commit synced to disk."""

import asyncio
import shutil
import sqlite3
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from headrace_events.bus.embedded import reserve, snapshot, soundness
from headrace_events.bus.embedded.appender import Appender
from headrace_events.bus.embedded.commit_signal import CommitSignal
from headrace_events.bus.embedded.loader import EmbeddedLoader
from headrace_events.bus.embedded.local_topic import LocalTopic
from headrace_events.bus.embedded.log import SCHEMA, Log
from headrace_events.bus.embedded.reader import EmbeddedReader
from headrace_events.bus.embedded.soundness import Soundness
from headrace_events.bus.interface import (
    Bus,
    Cut,
    Fenced,
    InputNotCommitted,
    Loader,
    Membership,
    Owner,
    Reader,
    TakeRecords,
    Usage,
    UserTopic,
)
from headrace_events.bus.state_table import StateTable
from headrace_events.records import Delivery, Partition, Positions, Record
from headrace_events.system import shrinking
from headrace_events.system.file_locks import try_lock
from headrace_events.system.sqlite import Database
from headrace_events.topics import ALL, LOCAL, Topic
from headrace_model.errors import NoInstallation, Unreachable

DEFAULT_PARTITIONS = 1
# Raise it with any change to the tables that an earlier Headrace must not write to.
TABLES_VERSION = 1
_STANDBY_SECONDS = 0.25
_SIGNAL_FOLDER = "doorbells"  # the name that existing installations use


class EmbeddedBus(Bus):
    def __init__(
        self, folder: Path, namespace: str, database: Database, soundness: Soundness
    ) -> None:
        self.address = str(folder)
        self.cache_root = folder / "cache"
        self._folder = folder
        self._namespace = namespace
        self._database = database
        self._soundness = soundness
        self._log = Log(database, namespace)
        self._log.load_layout()
        self._appender = Appender(database, self._log)
        self._readers = self._appender.readers
        self._signal = CommitSignal(folder / _SIGNAL_FOLDER, self._wake_readers)
        # Only while there is a reader, or each commit would wake every idle client.
        self._listening = ExitStack()
        database.after_transaction = self._after_transaction

    @classmethod
    @asynccontextmanager
    async def open(cls, folder: Path, namespace: str, *, create: bool) -> AsyncIterator[Bus]:
        file = folder / "bus.sqlite"
        if not file.exists() and not create:
            raise NoInstallation(
                f"There is no Headrace installation at {folder}. Create one with `headrace up` or "
                "`headrace deploy`, or point HEADRACE_BUS at yours."
            )
        if create:
            soundness.require_local(folder)
        with _writing_in(folder):
            soundness.require_not_emptied(file)
            if create:  # the services must be able to start, as a prune needs them
                reserve.release_if_needed(file)
            if not folder.exists():
                # Whoever can write here can run code on the runners.
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                (folder / ".gitignore").write_text("*\n")
        async with AsyncExitStack() as stack:
            known = Soundness(file)
            stack.callback(known.note_closed)
            database = await stack.enter_async_context(
                Database.open(file, SCHEMA, durable=True, version=TABLES_VERSION)
            )
            with _writing_in(folder):
                (folder / _SIGNAL_FOLDER).mkdir(exist_ok=True)
            bus = cls(folder, namespace, database, known)
            with bus._listening:
                yield bus

    async def create(self, topics: Collection[Topic], partitions: int | None) -> None:
        count = partitions or DEFAULT_PARTITIONS
        counts = {topic: count if topic.is_partitioned else 1 for topic in topics}
        await self._database.write(lambda connection: self._log.create(connection, counts))
        self._log.load_layout()

    async def layout(self, topics: Collection[Topic] = ALL) -> dict[str, int]:
        self._log.load_layout()
        counts = Counter(partition.topic for partition in self._log.ids)
        return {topic.name: counts[topic.name] for topic in topics if topic.name in counts}

    async def identity(self) -> object:
        path = self._database.path
        return path.stat().st_ino if path.exists() else None

    async def publish(self, records: Sequence[Record]) -> list[int]:
        return [each.offset for each in await self._appender.append(records)]

    async def publish_in_stages(self, first: Sequence[Record], last: Record) -> int:
        return (await self.publish([*first, last]))[-1]  # which is atomic on this bus

    async def ends(self, partitions: Collection[Partition]) -> Positions:
        ends = self._log.ends(self._log.ids)
        # The caller may read up to them next, and should not have to wait for a commit signal.
        for reader in self._readers:
            reader.update_ends(ends)
        return {partition: ends[partition] for partition in partitions}

    async def starts(self, partitions: Collection[Partition]) -> Positions:
        return {partition: self._log.start(partition) for partition in partitions}

    async def stored(self, partition: Partition, start: int, end: int) -> list[Delivery]:
        return self._log.between(partition, start, end - 1)

    async def committed(self, changelog: Partition, key: str) -> bytes | None:
        return StateTable(self._database, self._log.ids[changelog]).get(key)

    async def check_storage(self, *, quickly: bool) -> bool:
        with _writing_in(self._folder):
            return await self._soundness.check(quickly=quickly)

    async def trim(self, before: Positions) -> None:
        await self._in_steps(lambda connection: self._log.trim(connection, before))

    async def shrink(self, most_to_rewrite: int) -> int:
        await self._in_steps(self._log.drop_tombstones)
        unused = await shrinking.shrink(self._database.path, most_to_rewrite)
        await self.reserve_room(is_pruning=False)
        return unused

    async def reserve_room(self, *, is_pruning: bool) -> None:
        change = reserve.release_if_needed if is_pruning else reserve.maintain
        with _writing_in(self._folder):
            await asyncio.to_thread(change, self._database.path)

    async def _in_steps(self, delete_some: Callable[[sqlite3.Connection], bool]) -> None:
        """So that it needs little room, and holds up no other writer for long."""
        while not await self._database.write(delete_some):
            await shrinking.checkpoint(self._database.path)

    async def usage(self) -> Usage:
        def measure() -> Usage:
            disk, used = shutil.disk_usage(self._folder), 0
            for file in self._folder.rglob("*"):
                with suppress(FileNotFoundError):
                    used += file.stat().st_size if file.is_file() else 0
            return Usage(used, disk.free, disk.total)

        with _writing_in(self._folder):
            return await asyncio.to_thread(measure)

    async def local_topics(self) -> dict[str, Partition]:
        self._log.load_layout()
        own = (each for each in self._log.ids if each.topic.startswith(LOCAL))
        return {each.topic.removeprefix(LOCAL): each for each in own}

    @asynccontextmanager
    async def read(self, start: Positions, group: str | None = None) -> AsyncIterator[Reader]:
        if not self._readers:
            with _writing_in(self._folder):
                self._listening.enter_context(self._signal.listening())
        reader = EmbeddedReader(self._log, start)
        self._readers.add(reader)
        try:
            yield reader
        finally:
            self._readers.remove(reader)
            if not self._readers:
                self._listening.close()

    @asynccontextmanager
    async def user_topic(self, name: str, login: str | None = None) -> AsyncIterator[UserTopic]:
        async with AsyncExitStack() as reading:
            yield LocalTopic(self, self._log, name, reading)

    async def snapshot(self, wanted: Collection[Topic], take: TakeRecords) -> Cut:
        return await snapshot.snapshot(self._database.path, self._namespace, wanted, take)

    @asynccontextmanager
    async def loader(self) -> AsyncIterator[Loader]:
        with ExitStack() as held:
            if not try_lock(self._folder / "restore.lock", held):
                raise Unreachable(f"Another process is restoring to {self.address}.")
            yield EmbeddedLoader(self, self._database, self._log)

    @asynccontextmanager
    async def join(self, changelog: Topic) -> AsyncIterator[Membership]:
        locks = {
            partition.number: self._folder / f"owner-{id}.lock"
            for partition, id in self._log.ids.items()
            if partition.topic == changelog.name
        }
        with ExitStack() as held:
            yield _Membership(locks, held)

    @asynccontextmanager
    async def own(self, changelog: Partition, cache: Path) -> AsyncIterator[Owner]:
        # State is written in the log's own transaction, so there is nothing to cache or restore.
        epoch = await self._database.write(lambda held: self._log.take_over(held, changelog))
        self._appender.epochs[changelog] = epoch
        state = StateTable(self._database, self._log.ids[changelog])

        async def commit(records: Sequence[Record], changes: Mapping[str, bytes | None]) -> None:
            def change_state(connection: sqlite3.Connection) -> None:
                if self._log.owner_epoch(connection, changelog) != epoch:
                    raise Fenced(f"Another process has taken over {changelog.topic}.")
                if self._appender.epochs.get(changelog) != epoch:
                    raise InputNotCommitted
                state.apply(connection, changes)

            await self._appender.append(records, change_state)

        yield Owner(state, commit)

    def _after_transaction(self, is_committed: bool) -> None:
        self._appender.end_transaction(is_committed)
        if is_committed:
            self._signal.notify()

    def _wake_readers(self) -> None:
        with suppress(Unreachable):  # each reader will get the error itself
            ends = self._log.ends(self._log.ids)
            for reader in self._readers:
                reader.update_ends(ends)


@contextmanager
def _writing_in(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unreachable(f"Cannot keep the bus in {folder}: {error.strerror}.") from error


@dataclass
class _Membership(Membership):
    """The first copy takes every partition, and the others stand by."""

    locks: dict[int, Path]
    held: ExitStack
    assigned: frozenset[int] | None = None

    async def changed(self) -> frozenset[int]:
        while True:
            assigned = self.assigned or frozenset()
            free = self.locks.keys() - assigned
            assigned |= {number for number in free if try_lock(self.locks[number], self.held)}
            if assigned != self.assigned:
                self.assigned = assigned
                return assigned
            await (asyncio.sleep(_STANDBY_SECONDS) if free else asyncio.Event().wait())
