"""Deletes from the local copy what a prune has hidden, in small steps, and shrinks its file."""

from collections.abc import Awaitable, Callable

from headrace.history.pruning import STAYS, Pruning, paged
from headrace.history.sql import JSON_LIST, json_list
from headrace_events.system import shrinking
from headrace_events.system.sqlite import Database

_ROWS_PER_STEP = 500
_HAS_NO_RUN = "NOT EXISTS (SELECT 1 FROM runs WHERE runs.id = {})"


async def sweep(database: Database, catch_up_on_runs: Callable[[], Awaitable[None]]) -> None:
    """Does nothing unless a prune is new. Runs must have been read since that was, as one that
    seems old may have been repaired."""
    rows = database.rows
    if not (new := rows("SELECT before FROM prunings WHERE NOT is_swept")):
        return

    async def execute(query: str, argument: object) -> None:
        await database.write(lambda connection: connection.execute(query, (argument,)).close())

    async def delete(table: str, test: str, *, is_by_run: bool = False) -> None:
        async for page in paged(rows, table, "rowid", test):
            if is_by_run:  # a task's record can be read before its run's
                await catch_up_on_runs()
            for start in range(0, len(page), _ROWS_PER_STEP):
                ids = json_list([id for (id,) in page[start : start + _ROWS_PER_STEP]])
                query = f"DELETE FROM {table} WHERE rowid IN {JSON_LIST} AND {test}"
                await execute(query, ids)
                await shrinking.checkpoint(database.path)

    await delete("runs", f"NOT {STAYS}", is_by_run=True)
    for table in ("attempts", "log_spans"):
        await delete(table, _HAS_NO_RUN.format(f"{table}.run_id"), is_by_run=True)
    is_old = "time < (SELECT max(before) FROM prunings)"
    for table in ("alerts", "asset_records"):
        await delete(table, f"{is_old} AND {_HAS_NO_RUN.format(f'{table}.run_id')}")
    expired = "(SELECT max(before) FROM prunings WHERE by_retention)"
    if rows(f"SELECT {expired}")[0][0]:
        await delete("actions", f"time < {expired} AND {_HAS_NO_RUN.format('subject')}")
        await delete("deployments", f"time < {expired}")
        if rows(f"SELECT 1 FROM releases WHERE replaced_at < {expired} LIMIT 1"):
            in_use = await Pruning(rows).versions_of_runs()
            test = f"replaced_at < {expired} AND version NOT IN {JSON_LIST}"
            await execute(f"DELETE FROM releases WHERE {test}", json_list(in_use))
    for (before,) in new:
        await execute("UPDATE prunings SET is_swept = 1 WHERE before = ?", before)
    await shrinking.shrink(database.path, 0)
