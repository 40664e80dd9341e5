"""Looks runs and their tasks up in history."""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from headrace.history.documents import AttemptDocument, RunDocument, RunSummary, TaskDocument
from headrace.history.pacing import paced
from headrace_events.installation.blobs import Blobs
from headrace_events.messages.payloads import Blob, Payload
from headrace_events.messages.public import RunStatus, TaskStatus
from headrace_events.messages.work import Event
from headrace_model.errors import UsageError
from headrace_model.spec import Workflow
from headrace_model.states import TaskState

_SHORTEST_PREFIX = 4
_NOT_PRUNED = "NOT EXISTS (SELECT 1 FROM pruned_runs WHERE pruned_runs.id = runs.id)"
_EARLIER = "(requested_at, rowid) < (SELECT requested_at, rowid FROM runs WHERE id = ?)"
_VERSION = "json_extract(CAST(status AS TEXT), '$.version')"
_COLUMNS = (
    "status, requested_at, started_at, ended_at, "
    f"(SELECT git_commit FROM releases WHERE version = {_VERSION})"
)
_decode_run = msgspec.json.Decoder(RunStatus).decode
_decode_task = msgspec.json.Decoder(TaskStatus).decode


class RunFilter(Struct, frozen=True, kw_only=True):
    """Times are bounds that are included."""

    workflows: Collection[str] | None = None
    states: Collection[str] | None = None
    requested: tuple[datetime | None, datetime | None] = (None, None)
    logical: tuple[datetime | None, datetime | None] = (None, None)
    backfill: str | None = None
    has_started: bool = False
    before: str | None = None  # only runs that were requested before the one with this id

    def sql(self) -> tuple[str, list[object]]:
        tests: list[tuple[str, object]] = []
        for column, values in (("workflow", self.workflows), ("state", self.states)):
            if values is not None and len(values) == 1:
                tests.append((f"{column} = ?", next(iter(values))))
            elif values is not None:
                json = msgspec.json.encode(list(values)).decode()
                tests.append((f"+{column} IN (SELECT value FROM json_each(?))", json))
        for column, bounds in (("requested_at", self.requested), ("logical_time", self.logical)):
            for test, bound in zip((f"{column} >= ?", f"{column} <= ?"), bounds, strict=True):
                tests += [(test, bound.timestamp())] if bound else []
        tests += [("started_at > ?", 0)] if self.has_started else []
        tests += [("backfill = ?", self.backfill)] if self.backfill else []
        tests += [(_EARLIER, self.before)] if self.before else []
        return " AND ".join([_NOT_PRUNED, *(t for t, _ in tests)]), [value for _, value in tests]


class Runs:
    def __init__(
        self,
        rows: Callable[..., list[Any]],
        blobs: Blobs,
        spec_of: Callable[[str], Awaitable[Workflow]],
    ) -> None:
        self._rows = rows
        self._blobs = blobs
        self._spec_of = spec_of

    def find(self, run: str) -> RunStatus | None:
        """The latest status of the run with this id, or this start of an id."""
        if not run.isalnum():
            return None
        end = run + ("\U0010ffff" if len(run) >= _SHORTEST_PREFIX else "")
        rows = self._rows(
            f"SELECT status FROM runs WHERE id BETWEEN ? AND ? AND {_NOT_PRUNED} LIMIT 2", run, end
        )
        if len(rows) > 1:
            raise UsageError(f"Several runs have ids that start with {run!r}. Give more of it.")
        return _decode_run(rows[0][0]) if rows else None

    def statuses(self, wanted: RunFilter, limit: int = -1) -> list[RunStatus]:
        """The latest status of each run, newest run first."""
        return [_decode_run(row) for (row,) in self._select("status", wanted, limit)]

    async def every_status(self, wanted: RunFilter) -> list[RunStatus]:
        """As `statuses`, where there may be very many."""
        return [_decode_run(row) async for (row,) in paced(self._select("status", wanted, -1))]

    async def summaries(self, wanted: RunFilter, limit: int) -> list[RunSummary]:
        return [
            await self._summary(RunSummary, *row) for row in self._select(_COLUMNS, wanted, limit)
        ]

    async def document(self, run_id: str) -> RunDocument:
        (row,) = self._rows(f"SELECT {_COLUMNS} FROM runs WHERE id = ?", run_id)
        run: RunDocument = await self._summary(RunDocument, *row)
        if run.started_at or not run.state.ended:
            nodes = (await self._spec_of(run.version)).root.nodes
            run.tasks = {node.name: TaskDocument(TaskState.PENDING) for node in nodes}
        items: dict[str, dict[str, TaskDocument]] = {}
        latest: dict[str, TaskStatus] = {}
        async for status, started_at, ended_at in self._attempts(run_id):
            latest[status.task] = status
            home = items.setdefault(status.within[0], {}) if status.within else run.tasks
            before = home.get(status.task) or TaskDocument(TaskState.PENDING)
            is_new = status.attempts > before.attempts
            # An attempt that is to be retried shows as waiting, but has failed.
            state = TaskState.FAILED if status.retry_at else status.state
            attempt = AttemptDocument(status.attempts, status.version, state, status.error)
            home[status.task] = TaskDocument(
                state=status.state,
                attempts=status.attempts,
                result=await self._load(status.result, status.result_blob),
                values=await self._load(status.values, status.values_blob) or {},
                error=status.error,
                reason=status.reason,
                started_at=_moment(started_at) or (None if before.ended_at else before.started_at),
                ended_at=_moment(ended_at),
                history=[*before.history, attempt] if is_new else before.history,
            )
        for status in self._awaiting_repair(run_id, latest):
            task = (items[status.within[0]] if status.within else run.tasks)[status.task]
            task.state, task.reason = TaskState.PENDING, None
        for name, inside in items.items():
            run.tasks[name].items = inside
        return run

    async def tasks(self, run_id: str) -> dict[str, TaskStatus]:
        """The latest status of each task that has had one."""
        latest = {status.task: status async for status, _, _ in self._attempts(run_id)}
        return latest | {
            status.task: replace(status, state=TaskState.PENDING, reason=None)
            for status in self._awaiting_repair(run_id, latest)
        }

    def task_names(self, run_id: str) -> set[str]:
        return {
            name for (name,) in self._rows("SELECT task FROM attempts WHERE run_id = ?", run_id)
        }

    def _awaiting_repair(self, run_id: str, latest: Mapping[str, TaskStatus]) -> list[TaskStatus]:
        """The tasks that went wrong before, and that the repair under way has not reached."""
        run = self.find(run_id)
        if run is None or run.state.ended or not run.repairs:
            return []
        earlier = (each for each in latest.values() if each.repairs < run.repairs)
        return [
            each for each in earlier if each.state not in (TaskState.SUCCESS, TaskState.SKIPPED)
        ]

    def log_span(self, run_id: str) -> tuple[int, int] | None:
        rows = self._rows("SELECT first, last FROM log_spans WHERE run_id = ?", run_id)
        return rows[0] if rows else None

    def _select(self, columns: str, wanted: RunFilter, limit: int) -> list[Any]:
        where, arguments = wanted.sql()
        order = "ORDER BY requested_at DESC, rowid DESC LIMIT ?"
        query = f"SELECT {columns} FROM runs WHERE {where} {order}"
        return self._rows(query, *arguments, limit)

    async def _attempts(
        self, run_id: str
    ) -> AsyncIterator[tuple[TaskStatus, float | None, float | None]]:
        rows = self._rows(
            "SELECT status, started_at, ended_at FROM attempts WHERE run_id = ? ORDER BY rowid",
            run_id,
        )
        async for status, started, ended in paced(rows):
            yield _decode_task(status), started, ended

    async def _summary(
        self,
        kind: type[RunSummary],
        row: bytes,
        requested_at: float,
        started_at: float | None,
        ended_at: float | None,
        commit: str | None,
    ) -> Any:
        status = _decode_run(row)
        return kind(
            id=status.run_id,
            workflow=status.workflow,
            state=status.state,
            params=msgspec.json.decode(status.params),
            logical_time=status.logical_time,
            partition=status.partition,
            events=await self.events(status),
            reason=status.reason,
            version=status.version,
            parent_run_id=status.parent_run_id,
            requested_at=datetime.fromtimestamp(requested_at, UTC),
            started_at=_moment(started_at),
            ended_at=_moment(ended_at),
            repairs=status.repairs,
            backfill=status.backfill,
            commit=commit,
        )

    async def events(self, status: RunStatus) -> list[Event]:
        return msgspec.convert(await self._load(status.events, status.events_blob), list[Event])

    async def _load(self, json: str | None, blob: Blob | None) -> Any:
        return msgspec.json.decode(await self._blobs.unpack(Payload(json, blob)))


def _moment(timestamp: float | None) -> datetime | None:
    return None if timestamp is None else datetime.fromtimestamp(timestamp, UTC)
