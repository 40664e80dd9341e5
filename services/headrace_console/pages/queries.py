"""What the pages ask of history beyond the client's verbs. No query reads more than a page shows,
but for counts. History itself keeps each to the caller's project.

A test of `state` that looks redundant repeats a partial index's own, so that SQLite uses it.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from headrace.history.local_copy import History
from headrace.history.runs import RunFilter
from headrace_console.pages.views.node_states import Counts
from headrace_console.pages.views.records import Attempt, RunMark, whole_attempts
from headrace_events.messages.operations import Action
from headrace_events.messages.public import RunStatus, TaskStatus
from headrace_model.states import RunState, TaskState

_decode_task = msgspec.json.Decoder(TaskStatus).decode
_ATTEMPT = "status, queued_at, started_at"
_LISTED = "(SELECT value FROM json_each(?))"
_NEWEST_FIRST = "ORDER BY requested_at DESC, rowid DESC"
_SEARCHED = "lower(id || ' ' || workflow || ' ' || ifnull(partition, ''))"
_HAS_LATER = (
    "EXISTS (SELECT 1 FROM attempts AS later WHERE (later.run_id, later.task) = "
    "(attempts.run_id, attempts.task) AND (later.repairs, later.number) > "
    "(attempts.repairs, attempts.number))"
)
# The latest attempt of each task of the run ?1. Few tasks have several, so those are found first.
_LATEST_IN_RUN = (
    "run_id = ?1 AND rowid NOT IN (SELECT rowid FROM attempts WHERE run_id = ?1 AND task IN "
    "(SELECT task FROM attempts WHERE run_id = ?1 GROUP BY task HAVING count(*) > 1) "
    f"AND {_HAS_LATER})"
)


def _json(values: Collection[str]) -> str:
    return msgspec.json.encode(list(values)).decode()


class Search(RunFilter, frozen=True, kw_only=True):
    id: str | None = None
    text: str = ""  # part of an id, a workflow's name or a partition

    def sql(self) -> tuple[str, list[object]]:
        where, arguments = super().sql()
        for test, value in (("id = ?", self.id), (f"instr({_SEARCHED}, lower(?))", self.text)):
            if value:
                where, arguments = f"{test} AND {where}", [value, *arguments]
        return where, arguments


def run_marks(history: History, wanted: RunFilter, limit: int) -> list[RunMark]:
    """Newest first."""
    where, arguments = wanted.sql()
    rows = history.rows(
        "SELECT id, state, requested_at, started_at, ended_at FROM runs "
        f"WHERE {where} {_NEWEST_FIRST} LIMIT ?",
        *arguments,
        limit,
    )
    return [RunMark(id, RunState(state), *times) for id, state, *times in rows]


def count_runs_since(history: History, since: float) -> Counter[str]:
    return _count_runs(history, "requested_at >= ?", since)


def count_runs_of(history: History, backfill: str) -> Counter[str]:
    return _count_runs(history, "backfill = ?", backfill)


def _count_runs(history: History, test: str, value: object) -> Counter[str]:
    rows = history.rows(f"SELECT state, count(*) FROM runs WHERE {test} GROUP BY state", value)
    return Counter(dict(rows))


def active_runs(history: History) -> list[tuple[str, str, int, float]]:
    """For each state and workflow: how many, and since when."""
    return history.rows(
        "SELECT state, workflow, count(*), min(requested_at) FROM runs "
        "WHERE state IN ('queued', 'running') GROUP BY state, workflow"
    )


def running_ids(history: History) -> list[str]:
    rows = history.rows(
        "SELECT id FROM runs WHERE state IN ('queued', 'running') AND state = 'running'"
    )
    return [id for (id,) in rows]


def latest_verdict(history: History, workflow: str) -> RunStatus | None:
    """The newest run that succeeded or failed."""
    wanted = RunFilter(workflows=[workflow], states=("success", "failed"))
    return next(iter(history.runs.statuses(wanted, 1)), None)


def open_alerts(history: History, workflows: Collection[str]) -> list[Any]:
    """A missed deadline counts until a run succeeds, and a slow run until it ends."""
    return history.rows(
        "SELECT workflow, time, reason, run_id FROM ("
        " SELECT workflow, state, max(time) AS time, reason, run_id FROM alerts"
        f" WHERE state IN ('late', 'slow') AND workflow IN {_LISTED} GROUP BY workflow, state"
        ") AS alert WHERE iif(state = 'slow',"
        " EXISTS (SELECT 1 FROM runs WHERE id = alert.run_id AND ended_at IS NULL),"
        " NOT EXISTS (SELECT 1 FROM runs WHERE workflow = alert.workflow AND state = 'success'"
        "  AND backfill IS NULL AND ended_at > alert.time)"
        ") ORDER BY time DESC",
        _json(workflows),
    )


def waiting_tasks(
    history: History, run_ids: Collection[str], limit: int, reason: str = ""
) -> list[TaskStatus]:
    """Those whose reason starts so."""
    rows = history.rows(
        "SELECT status FROM attempts WHERE state IN ('waiting', 'queued') AND state = 'waiting' "
        f"AND +run_id IN {_LISTED} AND NOT {_HAS_LATER} "
        "AND instr(json_extract(CAST(status AS TEXT), '$.reason'), ?) = 1 LIMIT ?",
        *(_json(run_ids), reason, limit),
    )
    return [_decode_task(status) for (status,) in rows]


def attempts_of(history: History, run_id: str, tasks: Collection[str]) -> list[Attempt]:
    """Oldest first."""
    where = f"run_id = ? AND task IN {_LISTED} ORDER BY rowid"
    return whole_attempts(_attempts(history, where, run_id, _json(tasks)))


def latest_of(attempts: Sequence[Attempt], run: RunStatus) -> dict[str, Attempt]:
    """By task. What went wrong before a repair that has yet to reach it is pending again."""

    def as_it_stands(attempt: Attempt) -> Attempt:
        status = attempt.status
        is_kept = status.state in (TaskState.SUCCESS, TaskState.SKIPPED)
        if run.state.ended or status.repairs == run.repairs or is_kept:
            return attempt
        return Attempt(replace(status, state=TaskState.PENDING, error=None), None, None)

    return {each.status.task: as_it_stands(each) for each in attempts}


def states_of(history: History, run_id: str, tasks: Collection[str]) -> dict[str, str]:
    query = (
        f"SELECT task, state FROM attempts WHERE run_id = ? AND task IN {_LISTED} ORDER BY rowid"
    )
    return dict(history.rows(query, run_id, _json(tasks)))


def has_more_attempts(history: History, run_id: str, count: int) -> bool:
    return bool(history.rows("SELECT 1 FROM attempts WHERE run_id = ? LIMIT ?, 1", run_id, count))


def inner_counts(history: History, run_id: str) -> dict[str, Counts]:
    """For each node inside a map or loop, the states of its instances."""
    rows = history.rows(
        "SELECT node, state, count(*) FROM attempts "
        f"WHERE {_LATEST_IN_RUN} AND within > '' GROUP BY node, state",
        run_id,
    )
    counts = defaultdict[str, Counts](Counts)
    for node, state, count in rows:
        counts[node][TaskState(state)] = count
    return counts


def counts_of(history: History, run_id: str, nodes: Collection[str], within: str | None) -> Counts:
    rows = history.rows(
        f"SELECT state, count(*) FROM attempts WHERE {_LATEST_IN_RUN} AND node IN {_LISTED} "
        "AND within = ifnull(?, within) GROUP BY state",
        *(run_id, _json(nodes), within),
    )
    return Counts({TaskState(state): count for state, count in rows})


def instances(
    history: History,
    run_id: str,
    nodes: Collection[str],
    within: str | None,
    state: str | None,
    span: tuple[int, int],
) -> list[Attempt]:
    """Of these nodes, in the order in which they began. `span` is an offset and a limit."""
    where = (
        f"rowid IN (SELECT rowid FROM attempts WHERE {_LATEST_IN_RUN} AND node IN {_LISTED} AND "
        "within = ifnull(?, within) AND state = ifnull(?, state) "
        "ORDER BY rowid LIMIT ?, ?) ORDER BY rowid"
    )
    return _attempts(history, where, run_id, _json(nodes), within, state, *span)


def _attempts(history: History, where: str, *arguments: object) -> list[Attempt]:
    rows = history.rows(f"SELECT {_ATTEMPT} FROM attempts WHERE {where}", *arguments)
    return [Attempt(_decode_task(status), *times) for status, *times in rows]


def load_errors(history: History) -> list[tuple[str, float, str]]:
    return history.rows("SELECT project, time, error FROM load_errors")


def versions_of(history: History, workflow: str) -> list[tuple[str, str | None, float]]:
    """Each with its commit and the time of its deploy, newest first."""
    return history.rows(
        "SELECT version, git_commit, deployed_at FROM releases WHERE workflow = ? "
        "ORDER BY deployed_at DESC",
        workflow,
    )


def partitions_of(history: History, asset: str, limit: int) -> list[Any]:
    """The latest update of each, latest first."""
    return history.rows(
        "SELECT partition, max(time), run_id FROM asset_updates WHERE asset = ? "
        "GROUP BY partition ORDER BY 2 DESC LIMIT ?",
        asset,
        limit,
    )


def _actions_where(text: str) -> tuple[str, list[object]]:
    who = "json_extract(CAST(action AS TEXT), '$.by')"
    words = f"lower(verb || ' ' || subject || ' ' || ifnull(workflow, '') || ' ' || {who})"
    return (f"instr({words}, lower(?))", [text]) if text else ("TRUE", [])


def count_actions(history: History, text: str) -> int:
    where, arguments = _actions_where(text)
    return int(history.rows(f"SELECT count(*) FROM actions WHERE {where}", *arguments)[0][0])


def actions(history: History, text: str, span: tuple[int, int]) -> list[Action]:
    where, arguments = _actions_where(text)
    query = f"SELECT action FROM actions WHERE {where} ORDER BY rowid DESC LIMIT ?, ?"
    rows = history.rows(query, *arguments, *span)
    return [msgspec.json.decode(row, type=Action) for (row,) in rows]
