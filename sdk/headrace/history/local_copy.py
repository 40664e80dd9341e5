"""A local copy of history, in SQLite, that is brought up to date from the bus on demand."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from headrace.history import fold, project_scope
from headrace.history.actions import Actions
from headrace.history.alerts import Alerts
from headrace.history.assets import Assets
from headrace.history.attempts import Attempts
from headrace.history.backlogs import Backlogs
from headrace.history.deployments import Deployments
from headrace.history.pruning import RUN_TOPICS, Pruning
from headrace.history.runs import RunFilter, Runs
from headrace_events import topics
from headrace_events.codec import encoding
from headrace_events.installation.installation import Installation
from headrace_events.messages.operations import HistoryPruned
from headrace_events.messages.storage import Deployment
from headrace_events.records import Delivery, Partition, Positions
from headrace_events.system.sqlite import Database
from headrace_events.topics import Topic
from headrace_model.errors import Unreachable

_KEEP_UP_SECONDS = 5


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
        self.runs = Runs(rows, installation.blobs, self.spec)
        self.attempts = Attempts(rows)
        self.backlogs = Backlogs(rows)
        self.assets = Assets(rows)
        self.alerts = Alerts(rows)
        self.actions = Actions(rows)
        self.pruning = Pruning(rows)

    def limited_to(self, project: str | None) -> "History":
        """A view in which other projects' workflows, runs, alerts and actions do not exist."""
        return History(self._installation, self._database, project)

    @classmethod
    @asynccontextmanager
    async def open(cls, installation: Installation) -> AsyncIterator["History"]:
        path = installation.cache_folder() / f"history-{fold.LAYOUT}.sqlite"
        async with Database.open(path, fold.SCHEMA, durable=False) as database:
            yield cls(installation, database)

    async def catch_up(self, *wanted: Topic) -> None:
        """One topic after another, so that each is at least as new as those before it."""
        if topics.ASSET_UPDATES in wanted:  # a dead letter says that a record is no update
            wanted = (topics.DEAD_LETTERS, *wanted)
        for topic in wanted:
            await self.catch_up_on(self._installation.partitions(topic))

    async def keep_up(self) -> None:
        """Keep the file nearly up to date, so that commands have little left to read."""
        while True:
            await asyncio.sleep(_KEEP_UP_SECONDS)
            with suppress(Unreachable):
                await self.catch_up(*RUN_TOPICS)

    async def catch_up_on(self, partitions: Sequence[Partition]) -> None:
        bus = self._installation.bus
        ends, positions = await bus.ends(partitions), self.positions(partitions)
        if behind := {each: end for each, end in ends.items() if positions[each] < end}:
            async with bus.read({each: positions[each] for each in behind}) as reader:
                async for batch in reader.until(behind):
                    await self.fold_in(batch, reader.positions)

    def positions(self, partitions: Sequence[Partition]) -> Positions:
        stored = _positions_in(self._database.rows)
        return {partition: stored.get(partition, 0) for partition in partitions}

    async def fold_in(self, batch: Sequence[Delivery], read_to: Positions) -> None:
        """Fold in what a reader that started at `positions` has read."""
        messages = list(encoding.decode_public(batch, self._installation.decode))
        attached = {
            delivery.offset: await self._blobs.unpack(
                each.definitions if isinstance(each, Deployment) else each.kept
            )
            for delivery, each in messages
            if isinstance(each, Deployment | HistoryPruned)
        }
        reached = [(*partition, offset) for partition, offset in read_to.items()]

        def apply(connection: sqlite3.Connection) -> None:
            done = _positions_in(connection.execute)
            for delivery, message in messages:
                if delivery.offset >= done.get(delivery.partition, 0):
                    fold.fold(connection, delivery, message, attached.get(delivery.offset, b""))
            connection.executemany(
                "INSERT INTO positions VALUES (?, ?, ?) "
                "ON CONFLICT DO UPDATE SET offset = max(offset, excluded.offset)",
                reached,
            )

        await self._database.write(apply)

    def require_known_workflow(self, name: str) -> None:
        """A removed workflow keeps its history."""
        if not self.runs.statuses(RunFilter(workflows=[name]), 1):
            self.workflow(name)


def _positions_in(execute: Callable[[str], Iterable[Any]]) -> Positions:
    return {Partition(t, n): offset for t, n, offset in execute("SELECT * FROM positions")}
