"""A local copy of history, in SQLite, that is brought up to date from the bus on demand."""

import asyncio
import copy
import math
import sqlite3
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from headrace.history import excerpts, fold, project_scope, sweeping
from headrace.history.actions import Actions
from headrace.history.activity import Activity
from headrace.history.alerts import Alerts
from headrace.history.assets import Assets
from headrace.history.attempts import Attempts
from headrace.history.backlogs import Backlogs
from headrace.history.deployments import Deployments
from headrace.history.excerpts import Excerpt
from headrace.history.pruning import RUN_TOPICS, Pruning
from headrace.history.runs import RunFilter, Runs
from headrace_events import topics
from headrace_events.bus.checked_reader import holds, read_checked
from headrace_events.bus.interface import LogChanged, Reader
from headrace_events.codec import encoding
from headrace_events.installation.installation import Installation
from headrace_events.installation.kept_history import Overtaken, WithKept
from headrace_events.messages.operations import HistoryPruned
from headrace_events.messages.storage import Deployment
from headrace_events.positions import Mark, mark_of, next_to_read
from headrace_events.records import Delivery, Partition, Positions
from headrace_events.system.sqlite import CacheDamaged, Database, delete_database
from headrace_events.topics import Topic
from headrace_model.errors import Unreachable
from headrace_model.limits import MIB

_KEEP_UP_SECONDS = 5
# With more new records than this between two looks, folding would take time from the tasks.
_NEW_RECORDS_WHEN_BUSY = 500
_MOST_RECORDS_PUT_OFF = 30_000
_BATCH_RECORDS, _BATCH_BYTES = 2000, 4 * MIB
_DECODED_PER_TURN = 250  # of the event loop
_WITH_PAYLOAD = (Deployment, HistoryPruned)
_TRIES = 5
# A copy that is behind by no more than this, or than what it has, is in use and worth keeping.
_BEHIND_WHILE_IN_USE = 50_000
# The last record that was folded in from each partition.
_MARKS = """
CREATE TABLE IF NOT EXISTS marks (topic, number, offset, checksum, PRIMARY KEY (topic, number));
CREATE TABLE IF NOT EXISTS identity (id)
"""


class CacheEmptied(Unreachable):
    """What was read from the file before may be missing from it now."""


class FarBehind(Exception):
    """Catching up would read more records than the caller allowed."""


class History(Deployments):
    """Several processes may share the file: each folds in only what none has yet."""

    def __init__(
        self, installation: Installation, database: Database, only_project: str | None = None
    ) -> None:
        scope = "" if only_project is None else project_scope.tables_of(only_project)

        def rows(query: str, *arguments: object) -> list[Any]:
            return database.rows(scope + query, *arguments)

        super().__init__(rows, installation.blobs, only_project)
        self._installation = installation
        self._database = database
        self._wanted: dict[Partition, None] = {}  # all that it has caught up on, in that order
        self._sweeping = asyncio.Lock()
        self._most_to_read = math.inf
        self.runs = Runs(rows, installation.blobs, self)
        self.attempts = Attempts(rows)
        self.backlogs = Backlogs(rows)
        self.activity = Activity(rows)
        self.assets = Assets(rows)
        self.alerts = Alerts(rows)
        self.actions = Actions(rows)
        self.pruning = Pruning(rows)

    def limited_to(self, project: str | None) -> "History":
        """A view in which other projects' workflows, runs, alerts and actions do not exist."""
        view = History(self._installation, self._database, project)
        view._wanted, view._sweeping = self._wanted, self._sweeping
        return view

    def if_near(self, records: int) -> "History":
        """A view that raises FarBehind, rather than read more than about that many of a topic."""
        view = copy.copy(self)
        view._most_to_read = records
        return view

    def is_far_from(self, ends: Positions, records: float) -> bool:
        return _is_far(self.positions(list(ends)), ends, records)

    async def excerpt_of(self, run_id: str, partitions: Sequence[Partition]) -> Excerpt:
        # In a transaction, as another process may fold in more meanwhile.
        return await self._database.write(lambda held: excerpts.take(held, run_id, partitions))

    @asynccontextmanager
    async def open_excerpt(self, excerpt: Excerpt) -> AsyncIterator["History"]:
        """A temporary copy, whose answers are right only for the excerpt's run."""
        with tempfile.TemporaryDirectory(prefix="headrace-") as folder:
            async with _open_database(Path(folder, "history.sqlite")) as database:
                await database.write(lambda connection: excerpts.load(connection, excerpt))
                yield _HistoryOfOneRun(self, database, list(excerpt.positions))

    @classmethod
    @asynccontextmanager
    async def open(cls, installation: Installation) -> AsyncIterator["History"]:
        path = installation.cache_folder() / f"history-{fold.LAYOUT}.sqlite"
        for layout in range(fold.LAYOUT):  # what earlier versions left
            delete_database(path.with_name(f"history-{layout}.sqlite"))
        async with _open_database(path) as database:
            yield cls(installation, database)

    async def catch_up(self, *wanted: Topic) -> None:
        """One topic after another, so that each is at least as new as those before it."""
        if topics.ASSET_UPDATES in wanted:  # a dead letter says that a record is no update
            wanted = (topics.DEAD_LETTERS, *wanted)
            await self._installation.refresh_layout()
        for topic in wanted:
            await self.catch_up_on(self._installation.partitions(topic))
        if topics.RUN_STATUS in wanted and not self._sweeping.locked():
            runs = self._installation.partitions(topics.RUN_STATUS)
            async with self._sweeping:
                with suppress(Unreachable):  # such as a full disk. It is tried again
                    await sweeping.sweep(self._database, lambda: self.catch_up_on(runs))

    async def catch_up_to_prune(self, partitions: Sequence[Partition]) -> Callable[[], None]:
        """Gives a check that the file has not been emptied since, and so seems to need nothing.

        Of `partitions` it reads those that it has begun, or trimming them would outdate it.
        """
        wanted = (topics.ACTIONS, topics.DEPLOYMENTS, topics.RUN_STATUS)
        await self.catch_up(*wanted)
        await self.catch_up_on([each for each, at in self.positions(partitions).items() if at])
        query = "INSERT INTO identity SELECT random() WHERE NOT EXISTS (SELECT 1 FROM identity)"
        await self._database.write(lambda connection: connection.execute(query).close())
        identity = self._database.rows("SELECT id FROM identity")
        await self.catch_up(*wanted)

        def require_same_copy() -> None:
            if not identity or self._database.rows("SELECT id FROM identity") != identity:
                raise CacheEmptied("The cache of history was made anew meanwhile. Prune again.")

        return require_same_copy

    async def keep_up(self) -> None:
        """Keep the file nearly up to date, so that commands have little left to read.

        It waits for a burst of work to pass. No answer is stale, as whoever asks catches up first.
        """
        partitions = [each for it in RUN_TOPICS for each in self._installation.partitions(it)]
        written = None
        while True:
            with suppress(Unreachable):
                ends = await self._installation.bus.ends(partitions)
                before, written = written, sum(ends.values())
                is_quiet = before is not None and written - before <= _NEW_RECORDS_WHEN_BUSY
                unread = written - sum(self.positions(partitions).values())
                if is_quiet or unread > _MOST_RECORDS_PUT_OFF:
                    await self.catch_up(topics.ACTIONS, *RUN_TOPICS)
            await asyncio.sleep(_KEEP_UP_SECONDS)

    async def catch_up_on(self, partitions: Sequence[Partition]) -> None:
        """If the file is damaged, or is not a copy of this bus, it is made again first."""
        self._wanted |= dict.fromkeys(partitions)
        for _ in range(_TRIES - 1):
            with suppress(LogChanged, CacheDamaged):
                return await self._catch_up_on(partitions)
            await self._database.reopen_if_damaged()
            partitions = list(self._wanted)  # as the caller counts on those too
        return await self._catch_up_on(partitions)

    async def _catch_up_on(self, partitions: Sequence[Partition]) -> None:
        bus = self._installation.bus
        # Before the ends, as another process may fold in more meanwhile.
        positions, marks = self.positions(partitions), _marks_in(self._database.rows)
        ends = await bus.ends(partitions)
        for each in partitions:
            mark = marks.get(each)
            if not (await holds(bus, each, mark) if mark else positions[each] <= ends[each]):
                await self._database.write(_empty)
                raise LogChanged(each)
        if _is_far(positions, ends, self._most_to_read):
            raise FarBehind
        if behind := {each: end for each, end in ends.items() if positions[each] != end}:
            start = {each: next_to_read(positions[each], marks.get(each)) for each in behind}
            async with read_checked(bus, start, marks) as reader:
                whole = WithKept(bus, reader, behind, positions)
                try:
                    async for batch in _in_large_batches(whole, behind):
                        await self.fold_in(batch, whole.positions, start)
                        start = dict(whole.positions)
                except Overtaken as gap:
                    # It may never learn how some run ended, unless another process has read on.
                    if self.positions([gap.partition])[gap.partition] < gap.start:
                        await self._database.write(_empty)
                    raise

    async def follow(self, partition: Partition, seconds: float) -> AsyncGenerator[None, None]:
        """Yields when it has caught up, and then after each batch, or `seconds` without one."""
        while True:
            await self.catch_up_on([partition])
            with suppress(LogChanged, CacheDamaged):
                position, marks = self.positions([partition]), _marks_in(self._database.rows)
                start = {partition: next_to_read(position[partition], marks.get(partition))}
                yield
                async with read_checked(bus := self._installation.bus, start, marks) as checked:
                    reader = WithKept(bus, checked, start, dict(start))
                    while True:
                        if batch := await reader.read(seconds):
                            await self.fold_in(batch, reader.positions, start)
                            start = dict(reader.positions)
                        yield

    async def rebuild(self) -> None:
        """For a file whose content has turned out to be damaged."""
        self._database.discard()
        await self.catch_up_on([])

    def positions(self, partitions: Sequence[Partition]) -> Positions:
        stored = _positions_in(self._database.rows)
        return {partition: stored.get(partition, 0) for partition in partitions}

    async def fold_in(
        self, batch: Sequence[Delivery], read_to: Positions, read_from: Positions
    ) -> None:
        """Raises LogChanged if the file has been emptied since it had reached `read_from`."""
        decoded, messages = encoding.decode_public(batch), []
        while some := list(islice(decoded, _DECODED_PER_TURN)):
            messages += some
            await asyncio.sleep(0)
        payloads = [
            each.definitions if isinstance(each, Deployment) else each.kept
            for _, each in messages
            if isinstance(each, _WITH_PAYLOAD)
        ]
        attached = {each: await self._blobs.unpack(each) for each in payloads}
        last = {each.partition: each for each in batch}
        reached = [(*partition, offset) for partition, offset in read_to.items()]

        def apply(connection: sqlite3.Connection) -> None:
            positions, marks = _positions_in(connection.execute), _marks_in(connection.execute)
            for partition, offset in read_from.items():
                if positions.get(partition, 0) < offset:
                    raise LogChanged(partition)
            done = {each: next_to_read(at, marks.get(each)) for each, at in positions.items()}
            new = [it for it in messages if it[0].offset >= done.get(it[0].partition, 0)]
            fold.fold(connection, new, attached)
            connection.executemany(
                "INSERT INTO positions VALUES (?, ?, ?) "
                "ON CONFLICT DO UPDATE SET offset = max(offset, excluded.offset)",
                reached,
            )
            connection.executemany(
                "INSERT INTO marks VALUES (?1, ?2, ?3, ?4) "
                "ON CONFLICT DO UPDATE SET offset = ?3, checksum = ?4 WHERE offset < ?3",
                [(*partition, *mark_of(each)) for partition, each in last.items()],
            )

        await self._database.write(apply)

    def require_known_workflow(self, name: str) -> None:
        """A removed workflow keeps its history."""
        if not self.runs.statuses(RunFilter(workflows=[name]), 1):
            self.workflow(name)


class _HistoryOfOneRun(History):
    """It folds only the run's own partitions, and leaves deployments to the usual copy."""

    def __init__(self, whole: History, database: Database, partitions: Sequence[Partition]) -> None:
        super().__init__(whole._installation, database)
        self._rows = whole._rows
        self._whole = whole
        self._partitions = partitions

    async def catch_up_on(self, partitions: Sequence[Partition]) -> None:
        if own := [each for each in partitions if each in self._partitions]:
            await super().catch_up_on(own)
        if any(each.topic == topics.DEPLOYMENTS.name for each in partitions):
            await self._whole.catch_up(topics.DEPLOYMENTS)


async def _in_large_batches(reader: Reader, ends: Positions) -> AsyncIterator[list[Delivery]]:
    """As `until`. A larger batch has more statuses that share a row, and fewer commits."""
    records, size = list[Delivery](), 0
    async for batch in reader.until(ends):
        records += batch
        size += sum([len(each.value or b"") for each in batch])
        if len(records) >= _BATCH_RECORDS or size >= _BATCH_BYTES or reader.reached(ends):
            yield records
            records, size = [], 0


def _open_database(path: Path) -> AbstractAsyncContextManager[Database]:
    return Database.open(path, f"{fold.SCHEMA}; {_MARKS}", durable=False)


def _is_far(positions: Positions, ends: Positions, records: float) -> bool:
    behind = sum(end - positions[each] for each, end in ends.items())
    return behind > records + min(sum(positions.values()), _BEHIND_WHILE_IN_USE)


def _positions_in(execute: Callable[[str], Iterable[Any]]) -> Positions:
    return {Partition(t, n): offset for t, n, offset in execute("SELECT * FROM positions")}


def _marks_in(execute: Callable[[str], Iterable[Any]]) -> dict[Partition, Mark]:
    return {Partition(t, n): Mark(*mark) for t, n, *mark in execute("SELECT * FROM marks")}


def _empty(connection: sqlite3.Connection) -> None:
    query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
    for (table,) in connection.execute(query).fetchall():
        connection.execute(f"DELETE FROM {table}")
