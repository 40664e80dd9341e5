"""Queries about runs, and the documents that describe them."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from headrace.history.attempts import SUCCEEDED_WITH, WAITS_FOR, Attempts, awaits_repair
from headrace.history.deployments import Deployments
from headrace.history.documents import (
    AttemptDocument,
    Report,
    RunDocument,
    RunSummary,
    TaskDocument,
    WaitingApproval,
)
from headrace.history.pruning import STAYS, VERSION
from headrace.history.sql import IS_ACTIVE, JSON_LIST, Rows, json_list
from headrace_events.installation.blobs import Blobs
from headrace_events.messages.payloads import Blob, Payload
from headrace_events.messages.public import RunStatus, TaskStatus
from headrace_events.messages.reports import StoredReport, reports_in
from headrace_events.messages.work import Event
from headrace_events.system.aio import paced
from headrace_model.approvals import FOR_APPROVAL, asked_by
from headrace_model.errors import UsageError
from headrace_model.limits import describe_size
from headrace_model.states import CANCELLED_BY_EVENT, RunState, TaskState
from headrace_model.values import without_notes

Summary = TypeVar("Summary", bound=RunSummary)

_SHORTEST_PREFIX = 4
_EARLIER = "(requested_at, rowid) < (SELECT requested_at, rowid FROM runs WHERE id = ?)"
_TEXT = "id || ' ' || workflow || ' ' || ifnull(partition, '') || ' ' || ifnull(run_key, '')"
_HAS_TEXT = f"instr(lower({_TEXT}), lower(?))"
# Its argument is a JSON object of the wanted values, each as text that a person typed.
_HAS_PARAMS = """NOT EXISTS (SELECT 1 FROM json_each(?) AS wanted WHERE NOT EXISTS (
    SELECT 1 FROM json_each(json_extract(CAST(status AS TEXT), '$.params')) AS given
    WHERE given.key = wanted.key AND CASE
        WHEN given.type = 'text' THEN given.value = wanted.value
        WHEN given.type IN ('true', 'false', 'null') THEN given.type = lower(wanted.value)
        WHEN json_valid(wanted.value) THEN given.value = json_extract(wanted.value, '$')
    END))"""
_DONE_WITH = f"""EXISTS (SELECT 1 FROM (SELECT ? AS wanted) WHERE {SUCCEEDED_WITH} OR (
    json_extract(wanted, '$.or_failed') AND state IN ('failed', 'cancelled')
    AND {VERSION} IN (SELECT value FROM json_each(wanted, '$.versions'))))"""
_NOT_CANCELLED_AS = (
    "(state != 'cancelled' OR instr(json_extract(CAST(status AS TEXT), '$.reason'), ?) IS NOT 1)"
)
_COLUMNS = "status, requested_at, started_at, ended_at, idle"
# A success since then, for the same partition or for a time that is no earlier, makes up for it.
_STANDING_FAILURE = f"""SELECT status, requested_at FROM (
    SELECT * FROM runs WHERE state = 'failed' AND workflow = ?1 AND (backfill IS NULL) = ?2
    AND {STAYS} ORDER BY requested_at DESC LIMIT 5
) AS failed WHERE NOT EXISTS (
    SELECT 1 FROM runs WHERE workflow = ?1 AND requested_at >= failed.requested_at
    AND state = 'success' AND (partition = failed.partition
        OR logical_time >= min(failed.logical_time, failed.requested_at))
) ORDER BY requested_at DESC LIMIT 1"""
_decode_run = msgspec.json.Decoder(RunStatus).decode


class RunTimes(NamedTuple):
    """Only what a chart needs of a run, which is quick to read. Times are seconds since 1970."""

    id: str
    state: RunState
    requested_at: float
    started_at: float | None
    ended_at: float | None
    idle: float
    logical_time: float
    partition: str | None

    def seconds(self, now: float) -> float | None:
        if self.started_at is None or self.state is RunState.QUEUED:
            return None
        return (self.ended_at or now) - self.started_at - self.idle


class ActiveRuns(NamedTuple):
    state: str
    workflow: str
    number: int
    since: float


class MatchingRuns(NamedTuple):
    workflow: str
    active: int
    failed: int
    last_requested_at: float


class DoneWith(Struct, frozen=True):
    """The runs in which a task has a result from one of these versions of the code."""

    task: str
    versions: list[str]
    or_failed: bool  # also the runs of those versions that failed or were cancelled


class RunFilter(Struct, frozen=True, kw_only=True):
    """Times are bounds that are included."""

    id: str | None = None
    text: str = ""  # part of an id, a workflow's name, a key or a partition
    workflows: Collection[str] | None = None
    states: Collection[str] | None = None
    requested: tuple[datetime | None, datetime | None] = (None, None)
    logical: tuple[datetime | None, datetime | None] = (None, None)
    backfill: str | None = None
    partition: str | None = None
    partitions: Collection[str] | None = None
    key: str | None = None
    params: Mapping[str, str] = {}
    waiting_for: str | None = None  # how the reason of one of its waiting tasks starts
    has_started: bool = False
    done_with: DoneWith | None = None
    not_withdrawn: bool = False  # leaves out the runs that `cancel_on` ended
    before: str | None = None  # only runs that were requested before the one with this id

    def _sql(self) -> tuple[str, list[object]]:
        tests: dict[str, object] = {"id = ?": self.id, _HAS_TEXT: self.text}
        tests |= {"backfill = ?": self.backfill, _EARLIER: self.before}
        tests |= {f"id IN (SELECT run_id FROM attempts WHERE {WAITS_FOR})": self.waiting_for}
        tests = {test: value for test, value in tests.items() if value}
        if self.partition is not None:
            tests["partition = ?"] = self.partition
        if self.partitions is not None:
            tests[f"partition IN {JSON_LIST}"] = json_list(self.partitions)
        if self.key is not None:
            tests["run_key = ?"] = self.key
        if self.done_with:
            tests[_DONE_WITH] = msgspec.json.encode(self.done_with).decode()
        if self.not_withdrawn:
            tests[_NOT_CANCELLED_AS] = CANCELLED_BY_EVENT
        if self.params:
            tests[_HAS_PARAMS] = msgspec.json.encode(self.params).decode()
        for column, values in (("workflow", self.workflows), ("state", self.states)):
            if values is not None and len(values) == 1:
                # With a key, the + keeps SQLite from preferring the index of a whole workflow.
                tests[f"{'' if self.key is None else '+'}{column} = ?"] = next(iter(values))
            elif values is not None:
                tests[f"+{column} IN {JSON_LIST}"] = json_list(values)
        for column, bounds in (("requested_at", self.requested), ("logical_time", self.logical)):
            for sign, bound in zip((">=", "<="), bounds, strict=True):
                tests |= {f"{column} {sign} ?": bound.timestamp()} if bound else {}
        if self.has_started:
            tests["started_at > ?"] = 0
        return " AND ".join([*tests, STAYS]), list(tests.values())


class Runs:
    def __init__(self, rows: Rows, blobs: Blobs, deployments: Deployments) -> None:
        self._rows = rows
        self._attempts = Attempts(rows)
        self._blobs = blobs
        self._deployments = deployments

    def find(self, run: str) -> RunStatus | None:
        """The latest status of the run with this id, or this start of an id."""
        if not run.isalnum():
            return None
        end = run + ("\U0010ffff" if len(run) >= _SHORTEST_PREFIX else "")
        rows = self._rows(
            f"SELECT status FROM runs WHERE id BETWEEN ? AND ? AND {STAYS} LIMIT 2", run, end
        )
        if len(rows) > 1:
            raise UsageError(f"Several runs have ids that start with {run!r}. Give more of it.")
        return _decode_run(rows[0][0]) if rows else None

    def statuses(self, wanted: RunFilter, limit: int = -1) -> list[RunStatus]:
        """The latest status of each run, newest run first."""
        return [_decode_run(row) for (row,) in self._select("status", wanted, limit)]

    def last_requested(self, workflow: str) -> list[RunStatus]:
        """That one run, if any. It is found by its place, as the clock may have gone back."""
        last = "SELECT max(rowid) FROM runs WHERE workflow = ?"
        rows = self._rows(f"SELECT status FROM runs WHERE rowid = ({last})", workflow)
        return [_decode_run(row) for (row,) in rows]

    def ids(self, wanted: RunFilter, limit: int = -1) -> list[str]:
        """Newest first."""
        return [id for (id,) in self._select("id", wanted, limit)]

    async def every_status(self, wanted: RunFilter) -> list[RunStatus]:
        """As `statuses`, where there may be very many."""
        return [_decode_run(row) async for (row,) in paced(self._select("status", wanted, -1))]

    def standing_failure(self, workflow: str) -> RunStatus | None:
        """The newest of its recent failures that no later run has made up for."""
        # Backfills are looked at apart, or a few of their failures would hide any other.
        rows = [row for live in (0, 1) for row in self._rows(_STANDING_FAILURE, workflow, live)]
        return _decode_run(max(rows, key=lambda row: row[1])[0]) if rows else None

    def params_in_pass(self, run: RunStatus, repairs: int) -> dict[str, Any]:
        """As they were after that many repairs, any of which may have changed them."""
        query = "SELECT json_extract(earlier_params, '$.' || ?) FROM runs WHERE id = ?"
        earlier = next((json for (json,) in self._rows(query, repairs, run.run_id)), None)
        return msgspec.json.decode(earlier or run.params, type=dict[str, Any])

    def times(self, wanted: RunFilter, limit: int) -> list[RunTimes]:
        columns = "id, state, requested_at, started_at, ended_at, idle, logical_time, partition"
        rows = self._select(columns, wanted, limit)
        return [RunTimes(id, RunState(state), *times) for id, state, *times in rows]

    def count_since(self, time: float) -> Counter[str]:
        return self._count_by_state("requested_at >= ?", time)

    def count_of_backfill(self, backfill: str) -> Counter[str]:
        return self._count_by_state("backfill = ?", backfill)

    def active_or_failed(self, wanted: RunFilter) -> list[MatchingRuns]:
        """How many of each workflow's match."""
        where, arguments = wanted._sql()
        rows = self._rows(
            "SELECT workflow, sum(state != 'failed'), sum(state = 'failed'), max(requested_at) "
            f"FROM runs WHERE state IN ('queued', 'running', 'failed') AND {where} "
            "GROUP BY +workflow",
            *arguments,
        )
        return [MatchingRuns(*row) for row in rows]

    def active_in_backfill(self, backfill: str) -> set[str]:
        """The workflows that have a queued or a running run of it."""
        query = f"SELECT DISTINCT workflow FROM runs WHERE backfill = ? AND {IS_ACTIVE}"
        return {workflow for (workflow,) in self._rows(query, backfill)}

    def active(self) -> list[ActiveRuns]:
        """For each workflow, how many runs are queued and how many are running."""
        rows = self._rows(
            "SELECT state, workflow, count(*), min(queued_at) FROM runs "
            f"WHERE {IS_ACTIVE} GROUP BY state, workflow"
        )
        return [ActiveRuns(*row) for row in rows]

    def live_versions(self, workflow: str) -> set[str]:
        """The versions of a workflow that have a queued or a running run."""
        rows = self._rows(f"SELECT status FROM runs WHERE {IS_ACTIVE} AND workflow = ?", workflow)
        return {_decode_run(status).version for (status,) in rows}

    def running_versions(self) -> list[str]:
        query = f"SELECT DISTINCT {VERSION} FROM runs WHERE {IS_ACTIVE} AND state = 'running'"
        return [version for (version,) in self._rows(query)]

    def active_with_key_of(self, run: RunStatus) -> list[tuple[str, RunState]]:
        """Its workflow's queued and running runs with its key, in the order that they queued."""
        rows = self._rows(
            f"SELECT id, state FROM runs WHERE {IS_ACTIVE} AND workflow = ? AND run_key IS ? "
            "AND backfill IS ? ORDER BY queued_at, rowid",
            *(run.workflow, run.key, run.backfill),
        )
        return [(id, RunState(state)) for id, state in rows]

    async def summaries(self, wanted: RunFilter, limit: int) -> list[RunSummary]:
        rows = self._select(_COLUMNS, wanted, limit)
        return [await self._summary(RunSummary, row) for row in rows]

    async def document(self, run_id: str, *, large_values: bool = True) -> RunDocument:
        """Without `large_values`, a result that is stored as a blob is given as its size."""
        (row,) = self._rows(f"SELECT {_COLUMNS} FROM runs WHERE id = ?", run_id)
        run = await self._summary(RunDocument, row)
        if run.started_at or not run.state.ended:
            nodes = (await self._deployments.spec(run.version)).root.nodes
            run.tasks = {node.name: TaskDocument(TaskState.PENDING) for node in nodes}
        items: dict[str, dict[str, TaskDocument]] = {}
        latest: dict[str, TaskStatus] = {}
        async for attempt in self._attempts.of_run(run_id):
            status, started_at = attempt.status, _moment(attempt.started_at)
            latest[status.task] = status
            left_out = None if large_values else status.result_blob
            status = status if large_values else _without_blobs(status)
            siblings = items.setdefault(status.within[0], {}) if status.within else run.tasks
            before = siblings.get(status.task) or TaskDocument(TaskState.PENDING)
            is_new = status.attempts > before.attempts
            entry = AttemptDocument(status.attempts, status.version, attempt.state, status.error)
            values = await self._load(status.values, status.values_blob)
            siblings[status.task] = TaskDocument(
                state=status.state,
                attempts=status.attempts,
                result=await self._load(status.result, status.result_blob),
                values=without_notes(values),
                error=status.error,
                reason=status.reason,
                started_at=started_at or (None if before.ended_at else before.started_at),
                ended_at=status.time if status.state.ended else None,
                history=[*before.history, entry] if is_new else before.history,
                reports=list(map(Report.of, reports_in(values))),
                result_bytes=left_out.size if left_out else msgspec.UNSET,
            )
        for status in self._awaiting_repair(run_id, latest):
            task = (items[status.within[0]] if status.within else run.tasks)[status.task]
            task.state, task.reason = TaskState.PENDING, None
        for name, inside in items.items():
            run.tasks[name].items = inside
        return run

    async def reports(self, status: TaskStatus) -> list[StoredReport]:
        return reports_in(await self._load(status.values, status.values_blob))

    async def approvals(self, run_id: str) -> list[WaitingApproval]:
        return [await self.approval(each) for each in self._attempts.waiting(run_id, FOR_APPROVAL)]

    async def approval(self, waiting: TaskStatus) -> WaitingApproval:
        values = await self._load(waiting.values, waiting.values_blob)
        return WaitingApproval(waiting.task, asked_by(waiting.reason or "", values))

    async def tasks(self, run_id: str) -> dict[str, TaskStatus]:
        """The latest status of each task that has had one."""
        latest = {each.status.task: each.status async for each in self._attempts.of_run(run_id)}
        return latest | {
            status.task: replace(status, state=TaskState.PENDING, reason=None)
            for status in self._awaiting_repair(run_id, latest)
        }

    def _awaiting_repair(self, run_id: str, latest: Mapping[str, TaskStatus]) -> list[TaskStatus]:
        run = self.find(run_id)
        return [each for each in latest.values() if awaits_repair(each, run)] if run else []

    def log_span(self, run_id: str) -> tuple[int, int] | None:
        rows = self._rows("SELECT first, last FROM log_spans WHERE run_id = ?", run_id)
        return rows[0] if rows else None

    def _select(self, columns: str, wanted: RunFilter, limit: int) -> list[Any]:
        where, arguments = wanted._sql()
        order = "ORDER BY requested_at DESC, rowid DESC LIMIT ?"
        query = f"SELECT {columns} FROM runs WHERE {where} {order}"
        return self._rows(query, *arguments, limit)

    def _count_by_state(self, test: str, value: object) -> Counter[str]:
        query = f"SELECT state, count(*) FROM runs WHERE {test} GROUP BY state"
        return Counter(dict(self._rows(query, value)))

    async def _summary(self, kind: type[Summary], row: Sequence[Any]) -> Summary:
        json, requested_at, started_at, ended_at, idle = row
        status = _decode_run(json)
        return kind(
            id=status.run_id,
            workflow=status.workflow,
            state=status.state,
            params=msgspec.json.decode(status.params),
            logical_time=status.logical_time,
            partition=status.partition,
            events=self.as_seen(await self.events(status)),
            reason=status.reason,
            version=status.version,
            parent_run_id=self._if_seen(status.parent_run_id),
            requested_at=datetime.fromtimestamp(requested_at, UTC),
            started_at=_moment(started_at),
            ended_at=_moment(ended_at),
            repairs=status.repairs,
            backfill=status.backfill,
            commit=self._deployments.commit_of(status.version, of_any_project=False),
            key=status.key,
            idle_seconds=idle,
        )

    async def events(self, status: RunStatus) -> list[Event]:
        return msgspec.convert(await self._load(status.events, status.events_blob), list[Event])

    def as_seen(self, events: list[Event]) -> list[Event]:
        """Without other projects' runs, backfills and workflows, if this view is one project's."""
        if self._deployments.only_project is None:
            return events
        return list(map(self._event_as_seen, events))

    def _event_as_seen(self, event: Event) -> Event:
        run_id, cause = self._if_seen(event.run_id), event.cause
        if cause:
            dated_by = tuple(filter(self._deployments.may_see, cause.dated_by))
            cause = replace(cause, dated_by=dated_by, backfill=cause.backfill if run_id else None)
        return replace(event, run_id=run_id, cause=cause)

    def _if_seen(self, run_id: str | None) -> str | None:
        is_hidden = run_id and self._deployments.only_project and not self.find(run_id)
        return None if is_hidden else run_id

    async def _load(self, json: str | None, blob: Blob | None) -> Any:
        return msgspec.json.decode(await self._blobs.unpack(Payload(json, blob)))


def _without_blobs(status: TaskStatus) -> TaskStatus:
    result = f'"({describe_size(it.size)})"' if (it := status.result_blob) else status.result
    return replace(status, result=result, result_blob=None, values_blob=None)


def _moment(timestamp: float | None) -> datetime | None:
    return None if timestamp is None else datetime.fromtimestamp(timestamp, UTC)
