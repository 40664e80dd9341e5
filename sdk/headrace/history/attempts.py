"""Queries about the tasks of a run and their attempts. Times are seconds since 1970."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Collection
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from headrace.history.sql import JSON_LIST, Queries, json_list
from headrace_events.messages.public import RunStatus, TaskStatus
from headrace_events.system.aio import paced
from headrace_model.states import TaskState
from headrace_model.values import REPORTS

StateCounts = Counter[TaskState]

_decode_task = msgspec.json.Decoder(TaskStatus).decode
_SELECT = "SELECT status, queued_at, started_at FROM attempts"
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
_LATEST_OF_NODES = f"{_LATEST_IN_RUN} AND node IN {JSON_LIST} AND within = ifnull(?, within)"

# The test of a partial index. SQLite uses that index only for a query that repeats it.
_IS_IDLE = "state IN ('waiting', 'queued')"
# Its argument is how the reason starts.
WAITS_FOR = (
    f"{_IS_IDLE} AND state = 'waiting' AND NOT {_HAS_LATER} "
    "AND instr(json_extract(CAST(status AS TEXT), '$.reason'), ?) = 1"
)
# The query around it must select `wanted`: a JSON object of `versions` and a `task`, which may be a
# map, a loop or a group.
SUCCEEDED_WITH = f"""EXISTS (SELECT 1 FROM attempts
    WHERE run_id = runs.id AND attempts.state = 'success' AND NOT {_HAS_LATER}
    AND (task = json_extract(wanted, '$.task')
        OR instr(task, json_extract(wanted, '$.task') || '.') = 1
        OR instr(within, json_extract(wanted, '$.task') || '/') = 1)
    AND json_extract(CAST(attempts.status AS TEXT), '$.version')
        IN (SELECT value FROM json_each(wanted, '$.versions')))"""
# By the indexes in each name, as numbers, and then by the node's place in the list ?2.
_INDEXES = "iif(within = '', '', substr(task, instr(task, '[') + 1))"
_IN_ORDER = (
    f"CAST({_INDEXES} AS INTEGER), length({_INDEXES}), {_INDEXES}, instr(?2, json_quote(node))"
)


class Attempt(NamedTuple):
    status: TaskStatus  # its latest
    queued_at: float | None
    started_at: float | None

    @property
    def state(self) -> TaskState:
        """Of this attempt alone. One that is to be retried has failed, though its task waits."""
        return TaskState.FAILED if self.status.retry_at else self.status.state

    @property
    def ended_at(self) -> float | None:
        return self.status.time.timestamp() if self.state.ended else None

    @property
    def began_at(self) -> float | None:
        return self.queued_at or self.started_at

    def seconds_queued(self, now: float) -> float | None:
        if self.queued_at is None:
            return None
        return max(0, (self.started_at or self.ended_at or now) - self.queued_at)

    def seconds(self, now: float) -> float | None:
        return None if self.started_at is None else max(0, (self.ended_at or now) - self.started_at)


class IdleTasks(NamedTuple):
    """The instances of one node, in any runs of its workflow."""

    first: TaskStatus
    number: int
    runs: int


class Failures(NamedTuple):
    task: str  # one of them
    number: int


def merged_attempts(rows: Collection[Attempt]) -> list[Attempt]:
    """A map or loop starts under one number and ends under the next. That is one attempt."""
    attempts: list[Attempt] = []
    open_at: dict[str, int] = {}
    for row in rows:
        at = open_at.pop(row.status.task, len(attempts))
        if at < len(attempts) and row.began_at is None:
            row = attempts[at]._replace(status=row.status)
        attempts[at : at + 1] = [row]
        if not row.state.ended:
            open_at[row.status.task] = at
    return attempts


def awaits_repair(task: TaskStatus, run: RunStatus) -> bool:
    """The task went wrong before, and the repair under way has not reached it yet."""
    is_kept = task.state in (TaskState.SUCCESS, TaskState.SKIPPED)
    return task.repairs < run.repairs and not run.state.ended and not is_kept


def latest_by_task(attempts: Collection[Attempt], run: RunStatus) -> dict[str, Attempt]:
    """A task that awaits repair is pending again."""
    latest = {each.status.task: each for each in attempts}
    return latest | {
        task: Attempt(replace(each.status, state=TaskState.PENDING, error=None), None, None)
        for task, each in latest.items()
        if awaits_repair(each.status, run)
    }


class Attempts(Queries):
    """`within` is the maps and loops around a task, each followed by a slash. None means any."""

    async def of_run(self, run_id: str) -> AsyncIterator[Attempt]:
        """Oldest first. There may be very many."""
        rows = self._rows(f"{_SELECT} WHERE run_id = ? ORDER BY rowid", run_id)
        async for status, queued_at, started_at in paced(rows):
            yield Attempt(_decode_task(status), queued_at, started_at)

    def of_tasks(self, run_id: str, tasks: Collection[str]) -> list[Attempt]:
        """Oldest first."""
        where = f"run_id = ? AND task IN {JSON_LIST}"
        return merged_attempts(self._select(where, run_id, json_list(tasks)))

    def of_nodes(
        self,
        run_id: str,
        nodes: Collection[str],
        within: str | None,
        state: str | None,
        offset: int,
        limit: int,
        longest_at: float | None = None,
    ) -> list[Attempt]:
        """The latest attempt of each instance of these nodes, in the order of their items.

        With `longest_at`, those that have taken longest by that time come first.
        """
        order = _IN_ORDER
        if longest_at is not None:
            order = f"ifnull(ended_at, {float(longest_at)}) - started_at DESC, rowid"
        where = (
            f"rowid IN (SELECT rowid FROM attempts WHERE {_LATEST_OF_NODES} "
            f"AND state = ifnull(?, state) ORDER BY {order} LIMIT ?, ?)"
        )
        arguments = (run_id, json_list(nodes), within, state, offset, limit)
        return self._select(where, *arguments, order=order)

    def failures(self, run_id: str, nodes: Collection[str]) -> dict[str, Failures]:
        """For each of these nodes that has any, the instances whose latest attempt went wrong."""
        rows = self._rows(
            "SELECT node, min(task), count(*) FROM attempts WHERE run_id = ? "
            f"AND node IN {JSON_LIST} AND state IN ('failed', 'timed_out') AND NOT {_HAS_LATER} "
            "GROUP BY node",
            *(run_id, json_list(nodes)),
        )
        return {node: Failures(*rest) for node, *rest in rows}

    def that_may_have_reports(self, run_id: str) -> list[Attempt]:
        """The latest attempt of each such task, in the order in which they began."""
        where = (
            f"{_LATEST_IN_RUN} AND (instr(CAST(status AS TEXT), ?) "
            "OR json_extract(CAST(status AS TEXT), '$.values_blob') IS NOT NULL)"
        )
        return self._select(where, run_id, REPORTS)

    def task_names(self, run_id: str) -> set[str]:
        rows = self._rows("SELECT task FROM attempts WHERE run_id = ?", run_id)
        return {name for (name,) in rows}

    def states(self, run_id: str, tasks: Collection[str]) -> dict[str, str]:
        where = f"run_id = ? AND task IN {JSON_LIST}"
        query = f"SELECT task, state FROM attempts WHERE {where} ORDER BY rowid"
        return dict(self._rows(query, run_id, json_list(tasks)))

    def waiting(self, run_id: str, reason: str = "") -> list[TaskStatus]:
        """The run's waiting tasks whose reason starts with `reason`."""
        query = f"SELECT status FROM attempts WHERE +run_id = ? AND {WAITS_FOR}"
        return [_decode_task(status) for (status,) in self._rows(query, run_id, reason)]

    def by_node(self, state: TaskState) -> list[IdleTasks]:
        """The tasks of all running runs that are waiting, or that are queued."""
        rows = self._rows(
            "SELECT (SELECT status FROM attempts WHERE rowid = first), tasks, in_runs FROM ("
            " SELECT min(rowid) AS first, count(*) AS tasks, count(DISTINCT run_id) AS in_runs,"
            " (SELECT workflow FROM runs WHERE id = run_id AND state = 'running') AS workflow"
            f" FROM attempts WHERE {_IS_IDLE} AND state = ? AND NOT {_HAS_LATER}"
            " GROUP BY workflow, node) WHERE workflow IS NOT NULL ORDER BY first",
            state.value,
        )
        return [IdleTasks(_decode_task(status), *counts) for status, *counts in rows]

    def has_more_than(self, run_id: str, count: int) -> bool:
        return bool(self._rows("SELECT 1 FROM attempts WHERE run_id = ? LIMIT ?, 1", run_id, count))

    def count(self, run_id: str, nodes: Collection[str], within: str | None) -> StateCounts:
        """The states of these nodes' instances."""
        query = f"SELECT state, count(*) FROM attempts WHERE {_LATEST_OF_NODES} GROUP BY state"
        rows = self._rows(query, run_id, json_list(nodes), within)
        return StateCounts({TaskState(state): count for state, count in rows})

    def count_inner_nodes(self, run_id: str) -> dict[str, StateCounts]:
        """For each node inside a map or loop, the states of its instances."""
        rows = self._rows(
            "SELECT node, state, count(*) FROM attempts "
            f"WHERE {_LATEST_IN_RUN} AND within > '' GROUP BY node, state",
            run_id,
        )
        counts = defaultdict[str, StateCounts](StateCounts)
        for node, state, count in rows:
            counts[node][TaskState(state)] = count
        return counts

    def _select(self, where: str, *arguments: object, order: str = "rowid") -> list[Attempt]:
        rows = self._rows(f"{_SELECT} WHERE {where} ORDER BY {order}", *arguments)
        return [Attempt(_decode_task(status), *times) for status, *times in rows]
