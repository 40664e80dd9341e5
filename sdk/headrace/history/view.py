"""A local copy of history that is brought up to date on demand, and what can be asked of it."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from typing import Any

import msgspec

from headrace.history import fold
from headrace.history.documents import RunDocument, RunSummary, TaskDocument
from headrace_events import catalog, codec
from headrace_events.catalog import Deployed, Project
from headrace_events.database import Database
from headrace_events.installation import Installation
from headrace_events.messages.public import Alert, RunStatus, TaskStatus
from headrace_events.messages.runs import Release
from headrace_events.messages.storage import Deployment
from headrace_events.payloads import Blob, Payload
from headrace_events.records import Delivery, Partition, Positions
from headrace_events.topics import RUN_STATUS, TASK_LOGS, TASK_STATUS, Topic
from headrace_events.work import Event
from headrace_model.errors import Unreachable, UsageError, suggest
from headrace_model.spec import Workflow, decode_spec
from headrace_model.states import TaskState

_KEEP_UP_SECONDS = 5
_SHORTEST_PREFIX = 4
_RUN_COLUMNS = "status, requested_at, started_at, ended_at"


class History:
    """Several processes may share the file: each folds in only what none has yet."""

    def __init__(self, installation: Installation, database: Database) -> None:
        self._installation = installation
        self._database = database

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
        messages = list(codec.decode_public(batch))
        definitions = {
            each.id: catalog.decode_definitions(await self._unpack(each.definitions))
            for _, each in messages
            if isinstance(each, Deployment)
        }
        reached = [(*partition, offset) for partition, offset in read_to.items()]

        def apply(connection: sqlite3.Connection) -> None:
            done = {
                (t, n): offset for t, n, offset in connection.execute("SELECT * FROM positions")
            }
            for delivery, message in messages:
                if delivery.offset < done.get(delivery.partition, 0):
                    continue
                if isinstance(message, Deployment):
                    fold.fold_deployment(connection, message, definitions[message.id])
                else:
                    fold.fold(connection, delivery.offset, message)
            connection.executemany(
                "INSERT INTO positions VALUES (?, ?, ?) "
                "ON CONFLICT DO UPDATE SET offset = max(offset, excluded.offset)",
                reached,
            )

        await self._database.write(apply)

    def deployed(self) -> dict[str, Deployed]:
        return fold.deployed_in(self._database.rows("SELECT deployed FROM workflows ORDER BY name"))

    def workflow(self, name: str) -> Deployed:
        if rows := self._database.rows("SELECT deployed FROM workflows WHERE name = ?", name):
            return fold.decode_deployed(rows[0][0])
        raise UsageError(f"No workflow {name!r} is deployed. {suggest(name, self.deployed())}")

    def require_known_workflow(self, name: str) -> None:
        """A removed workflow keeps its history."""
        if not self._database.rows("SELECT 1 FROM runs WHERE workflow = ? LIMIT 1", name):
            self.workflow(name)

    def project(self, name: str) -> Project | None:
        return fold.project_in(
            self._database.rows("SELECT project FROM projects WHERE name = ?", name)
        )

    def refusal_of(self, deployment: str) -> str | None:
        rows = self._database.rows("SELECT refusal FROM deployments WHERE id = ?", deployment)
        return rows[0][0]  # type: ignore[no-any-return]

    def alerts(self) -> list[Alert]:
        """The latest on each subject of each workflow."""
        rows = self._database.rows("SELECT alert FROM alerts")
        return [msgspec.json.decode(row, type=Alert) for (row,) in rows]

    async def spec(self, version: str) -> Workflow:
        ((row,),) = self._database.rows("SELECT release FROM releases WHERE version = ?", version)
        return decode_spec(await self._unpack(msgspec.json.decode(row, type=Release).spec))

    def find_run(self, run: str) -> RunStatus | None:
        """The latest status of the run with this id, or this start of an id."""
        end = run + ("\U0010ffff" if len(run) >= _SHORTEST_PREFIX else "")
        rows = self._database.rows(
            "SELECT status FROM runs WHERE id BETWEEN ? AND ? LIMIT 2", run, end
        )
        if len(rows) > 1:
            raise UsageError(f"Several runs have ids that start with {run!r}. Give more of it.")
        return msgspec.json.decode(rows[0][0], type=RunStatus) if rows else None

    async def runs(self, workflow: str | None, limit: int) -> list[RunSummary]:
        rows = self._database.rows(
            f"SELECT {_RUN_COLUMNS} FROM runs {'WHERE workflow = ?2' if workflow else ''} "
            "ORDER BY requested_at DESC, rowid DESC LIMIT ?1",
            *((limit, workflow) if workflow else (limit,)),
        )
        return [await self._summary(*row) for row in rows]

    async def run(self, run_id: str) -> RunDocument:
        (row,) = self._database.rows(f"SELECT {_RUN_COLUMNS} FROM runs WHERE id = ?", run_id)
        summary = await self._summary(*row)
        tasks: dict[str, TaskDocument] = {}
        if summary.started_at or not summary.state.ended:
            nodes = (await self.spec(summary.version)).root.nodes
            tasks = {node.name: TaskDocument(TaskState.PENDING) for node in nodes}
        items: dict[str, dict[str, TaskDocument]] = {}
        for status, started_at, ended_at in self.task_statuses(run_id):
            document = TaskDocument(
                state=status.state,
                attempts=status.attempts,
                result=await self._load(status.result, status.result_blob),
                values=await self._load(status.values, status.values_blob) or {},
                error=status.error,
                reason=status.reason,
                started_at=started_at,
                ended_at=ended_at,
            )
            (items.setdefault(status.within[0], {}) if status.within else tasks)[status.task] = (
                document
            )
        for name, inside in items.items():
            tasks[name].items = inside
        return RunDocument(*msgspec.structs.astuple(summary), tasks)  # type: ignore[call-arg]

    def task_statuses(
        self, run_id: str
    ) -> list[tuple[TaskStatus, datetime | None, datetime | None]]:
        """The latest status of each task, with the times at which it started and ended."""
        rows = self._database.rows(
            "SELECT status, started_at, ended_at FROM tasks WHERE run_id = ? ORDER BY rowid", run_id
        )
        decode = msgspec.json.Decoder(TaskStatus).decode
        return [(decode(status), _moment(start), _moment(end)) for status, start, end in rows]

    def log_span(self, run_id: str) -> tuple[int, int] | None:
        rows = self._database.rows("SELECT first, last FROM log_spans WHERE run_id = ?", run_id)
        return rows[0] if rows else None

    async def _summary(
        self, row: bytes, requested_at: float, started_at: float | None, ended_at: float | None
    ) -> RunSummary:
        status = msgspec.json.decode(row, type=RunStatus)
        events = await self._load(status.events, status.events_blob)
        return RunSummary(
            id=status.run_id,
            workflow=status.workflow,
            state=status.state,
            params=msgspec.json.decode(status.params),
            logical_time=status.logical_time,
            partition=status.partition,
            events=msgspec.convert(events, list[Event]),
            reason=status.reason,
            version=status.version,
            parent_run_id=status.parent_run_id,
            requested_at=datetime.fromtimestamp(requested_at, UTC),
            started_at=_moment(started_at),
            ended_at=_moment(ended_at),
        )

    async def _load(self, json: str | None, blob: Blob | None) -> Any:
        return msgspec.json.decode(await self._unpack(Payload(json, blob)))

    async def _unpack(self, payload: Payload) -> bytes:
        return await self._installation.blobs.unpack(payload)


def _moment(timestamp: float | None) -> datetime | None:
    return None if timestamp is None else datetime.fromtimestamp(timestamp, UTC)
