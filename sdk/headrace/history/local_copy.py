"""A local copy of history that is brought up to date on demand, and what can be asked of it."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import msgspec

from headrace.history import fold, project_scope
from headrace.history.actions import Actions
from headrace.history.assets import Assets
from headrace.history.pruning import Pruning
from headrace.history.runs import RunFilter, Runs
from headrace_events.codec import encoding
from headrace_events.installation.catalog import Deployed, Project
from headrace_events.installation.installation import Installation
from headrace_events.messages.operations import HistoryPruned
from headrace_events.messages.payloads import Payload
from headrace_events.messages.runs import Release
from headrace_events.messages.storage import Deployment
from headrace_events.records import Delivery, Partition, Positions
from headrace_events.system.sqlite import Database
from headrace_events.topics import RUN_STATUS, TASK_LOGS, TASK_STATUS, Topic
from headrace_model.errors import NotFound, Unreachable, suggest
from headrace_model.spec import Workflow, decode_spec

_KEEP_UP_SECONDS = 5


class History:
    """Several processes may share the file: each folds in only what none has yet."""

    def __init__(
        self, installation: Installation, database: Database, limit: str | None = None
    ) -> None:
        self.limit = limit
        self._installation = installation
        self._database = database
        self._tables = "" if limit is None else project_scope.tables_of(limit)
        self.runs = Runs(self.rows, installation.blobs, self.spec)
        self.assets = Assets(self.rows)
        self.actions = Actions(self.rows)
        self.pruning = Pruning(self.rows)

    def limited_to(self, project: str | None) -> "History":
        """A view in which other projects' workflows, runs, alerts and actions do not exist."""
        return History(self._installation, self._database, project)

    def may_see(self, workflow: str) -> bool:
        """A removed workflow belongs to the project that had its name last."""
        query = "SELECT 1 FROM owners WHERE workflow = ? AND project = ?"
        return self.limit is None or bool(self.rows(query, workflow, self.limit))

    def taken_over_at(self, workflow: str) -> float | None:
        """When this view's project took the name from another, if it did."""
        query = "SELECT taken_at FROM owners WHERE workflow = ? AND project = ?"
        return next((time for (time,) in self.rows(query, workflow, self.limit)), None)

    @classmethod
    @asynccontextmanager
    async def open(cls, installation: Installation) -> AsyncIterator["History"]:
        path = installation.cache_folder() / f"history-{fold.LAYOUT}.sqlite"
        async with Database.open(path, fold.SCHEMA, durable=False) as database:
            yield cls(installation, database)

    async def catch_up(self, *topics: Topic) -> None:
        """One topic after another, so that each is at least as new as those before it."""
        for topic in topics:
            await self.catch_up_on(self._installation.partitions(topic))

    async def keep_up(self) -> None:
        """Keep the file warm for the commands that will ask."""
        while True:
            await asyncio.sleep(_KEEP_UP_SECONDS)
            with suppress(Unreachable):
                await self.catch_up(RUN_STATUS, TASK_STATUS, TASK_LOGS)

    async def catch_up_on(self, partitions: Sequence[Partition]) -> None:
        bus = self._installation.bus
        ends, positions = await bus.ends(partitions), self.positions(partitions)
        if behind := {each: end for each, end in ends.items() if positions[each] < end}:
            async with bus.read({each: positions[each] for each in behind}) as reader:
                async for batch in reader.until(behind):
                    await self.take_in(batch, reader.positions)

    def positions(self, partitions: Sequence[Partition]) -> Positions:
        stored = {(t, n): offset for t, n, offset in self._database.rows("SELECT * FROM positions")}
        return {partition: stored.get(partition, 0) for partition in partitions}

    async def take_in(self, batch: Sequence[Delivery], read_to: Positions) -> None:
        """Fold in what a reader that started at `positions` has read."""
        messages = list(encoding.decode_public(batch))
        attached = {
            delivery.offset: await self._unpack(
                each.definitions if isinstance(each, Deployment) else each.kept
            )
            for delivery, each in messages
            if isinstance(each, Deployment | HistoryPruned)
        }
        reached = [(*partition, offset) for partition, offset in read_to.items()]

        def apply(connection: sqlite3.Connection) -> None:
            done = {
                (t, n): offset for t, n, offset in connection.execute("SELECT * FROM positions")
            }
            for delivery, message in messages:
                if delivery.offset >= done.get(delivery.partition, 0):
                    fold.fold(connection, delivery, message, attached.get(delivery.offset, b""))
            connection.executemany(
                "INSERT INTO positions VALUES (?, ?, ?) "
                "ON CONFLICT DO UPDATE SET offset = max(offset, excluded.offset)",
                reached,
            )

        await self._database.write(apply)

    def deployed(self) -> dict[str, Deployed]:
        every = fold.deployed_in(self.rows("SELECT deployed FROM workflows ORDER BY name"))
        return {name: each for name, each in every.items() if self.limit in (None, each.project)}

    def workflow(self, name: str) -> Deployed:
        rows = self.rows("SELECT deployed FROM workflows WHERE name = ?", name)
        if rows and self.may_see(name):
            return fold.decode_deployed(rows[0][0])
        raise NotFound(f"No workflow {name!r} is deployed. {suggest(name, self.deployed())}")

    def require_known_workflow(self, name: str) -> None:
        """A removed workflow keeps its history."""
        if not self.runs.statuses(RunFilter(workflows=[name]), 1):
            self.workflow(name)

    def project(self, name: str) -> Project | None:
        return fold.project_in(
            self._database.rows("SELECT project FROM projects WHERE name = ?", name)
        )

    def load_error(self, project: str) -> str | None:
        """Why the project's last deploy failed, if it did."""
        rows = self.rows("SELECT error FROM load_errors WHERE project = ?", project)
        return rows[0][0] if rows else None

    def refusal_of(self, deployment: str) -> str | None:
        rows = self._database.rows("SELECT refusal FROM deployments WHERE id = ?", deployment)
        return rows[0][0]  # type: ignore[no-any-return]

    def release(self, version: str) -> Release:
        ((row,),) = self._database.rows("SELECT release FROM releases WHERE version = ?", version)
        return msgspec.json.decode(row, type=Release)

    async def spec(self, version: str) -> Workflow:
        return decode_spec(await self._unpack(self.release(version).spec))

    def commit_of(self, version: str) -> str | None:
        rows = self._database.rows("SELECT git_commit FROM releases WHERE version = ?", version)
        return rows[0][0] if rows else None

    def rows(self, query: str, *arguments: object) -> list[Any]:
        """Under a limit, `confinement.py` says which tables hold only the project's share."""
        return self._database.rows(self._tables + query, *arguments)

    async def _unpack(self, payload: Payload) -> bytes:
        return await self._installation.blobs.unpack(payload)
