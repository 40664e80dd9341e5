"""Queries for `prune`: which runs are old, and what the others still need."""

import asyncio
from collections.abc import AsyncIterator
from datetime import datetime
from typing import Any, NamedTuple

from headrace.history.sql import IS_ACTIVE, Queries, Rows
from headrace_events.topics import RUN_STATUS, TASK_LOGS, TASK_STATUS
from headrace_model.values import MARK

# Each record of these topics belongs to a run.
RUN_TOPICS = (RUN_STATUS, TASK_STATUS, TASK_LOGS)
VERSION = "json_extract(CAST(status AS TEXT), '$.version')"
STAYS = "NOT EXISTS (SELECT 1 FROM pruned_runs WHERE pruned_runs.id = runs.id)"
_ACTIVE = f"runs WHERE {IS_ACTIVE}"
_ROWS_PER_PAGE = 2000


class Success(NamedTuple):
    id: str
    workflow: str
    logical_time: float
    partition: str | None
    is_for_tick: bool  # or for a backfill


class Pruning(Queries):
    async def count_ended_before(self, time: datetime) -> int:
        """Without those that are pruned already."""
        ended = paged(self._rows, "runs", "1", f"ended_at < {time.timestamp()} AND {STAYS}")
        return sum([len(page) async for page in ended])

    async def successes_before(self, time: datetime) -> AsyncIterator[list[Success]]:
        is_for_tick = """backfill IS NOT NULL OR instr(CAST(status AS TEXT), '\\"cron\\"')"""
        columns = f"id, workflow, logical_time, partition, {is_for_tick}"
        test = f"state = 'success' AND ended_at < {time.timestamp()}"
        async for page in paged(self._rows, "runs", columns, test):
            yield [Success(*row) for row in page]

    async def versions_of_runs(self) -> set[str]:
        pages = paged(self._rows, "runs", f"DISTINCT {VERSION}", STAYS)
        return {version async for page in pages for (version,) in page}

    async def params_with(self, text: str, ended_since: datetime) -> list[str]:
        """The parameters that hold this text, of the runs that had not ended before then."""
        params = "json_extract(CAST(status AS TEXT), '$.params')"
        is_recent = f"(ended_at IS NULL OR ended_at >= {ended_since.timestamp()})"
        test = f"{is_recent} AND instr(CAST(status AS TEXT), '{text}')"
        return [json async for page in paged(self._rows, "runs", params, test) for (json,) in page]

    async def runs_with_stored_tables(self) -> set[str]:
        """Those whose results or values show a table in the `value_store`."""
        test = f"CAST(status AS TEXT) GLOB '*{MARK}table*\"stored?\":*.arrow*'"
        pages = paged(self._rows, "attempts", "DISTINCT run_id", test)
        return {id async for page in pages for (id,) in page}

    def has_ended_before(self, run_id: str, time: datetime) -> bool:
        query = f"SELECT 1 FROM runs WHERE id = ? AND ended_at < ? AND {STAYS}"
        return bool(self._rows(query, run_id, time.timestamp()))

    def stays(self, run_id: str) -> bool:
        return bool(self._rows(f"SELECT 1 FROM runs WHERE id = ? AND {STAYS}", run_id))

    def runs_that_outlast(self, time: datetime, now: datetime) -> set[str]:
        """Those that began before `time`, or by a wrong clock may have, and had not ended."""
        query = (
            "SELECT id FROM runs WHERE (requested_at < ?1 OR requested_at > ?2) "
            "AND (ended_at IS NULL OR ended_at >= ?1)"
        )
        return self._ids(query, time.timestamp(), now.timestamp())

    def partners_of_active_runs(self, time: datetime) -> set[str]:
        """The runs from before `time` that `wait_for_run` may yet find for an active run."""
        old = "FROM runs WHERE requested_at < ? AND"
        same_time = f"SELECT id {old} logical_time IN (SELECT logical_time FROM {_ACTIVE})"
        ids = self._ids(same_time, time.timestamp())
        for label in ("partition", "run_key"):
            query = (
                f"SELECT id, max(requested_at) {old} {label} IN (SELECT {label} FROM {_ACTIVE}) "
                f"AND ended_at IS NOT NULL GROUP BY workflow, {label}"
            )
            ids |= {id for id, _ in self._rows(query, time.timestamp())}
        return ids

    def latest_activity(self, time: datetime) -> float | None:
        """The last time, up to this one, at which a run was requested or a version deployed."""
        query = (
            "SELECT max(at) FROM (SELECT max(requested_at) AS at FROM runs WHERE requested_at <= ?1"
            " UNION SELECT max(deployed_at) FROM releases WHERE deployed_at <= ?1)"
        )
        latest: float | None = self._rows(query, time.timestamp())[0][0]
        return latest

    def _ids(self, query: str, *arguments: object) -> set[str]:
        return {id for (id,) in self._rows(query, *arguments)}


async def paged(rows: Rows, table: str, columns: str, test: str) -> AsyncIterator[list[Any]]:
    """A scan of a whole table that lets other tasks run."""
    after = 0
    while first := rows(f"SELECT min(rowid) FROM {table} WHERE rowid > ?", after)[0][0]:
        after = first + _ROWS_PER_PAGE
        query = f"SELECT {columns} FROM {table} WHERE rowid BETWEEN ? AND ? AND {test}"
        if page := rows(query, first, after):
            yield page
        await asyncio.sleep(0)
