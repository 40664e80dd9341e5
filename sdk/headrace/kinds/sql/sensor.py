"""Waits until a query gives a row whose first column is not null, false, zero or empty."""

from pathlib import Path
from typing import Any

from headrace.extending import Call, Completion, StrPath, Task, Using, add_sensor, checks
from headrace.kinds.sql.sessions import NoDatabase
from headrace.kinds.sql.task import completion_of, read_script, run_query, statements_of
from headrace_model import limits
from headrace_model.errors import DefinitionError


def wait_for_sql(
    query: str | None = None,
    *,
    connection: str,
    file: StrPath | None = None,
    using: Using = None,
    max_rows: int | None = None,
    **options: Any,
) -> Any:
    """Poll until the first column of the query's first row is not null, false, zero or empty."""
    checks.option("max_rows", max_rows, checks.optional(checks.integer(1, limits.MAP_ITEMS)))
    script, config = read_script("wait_for_sql", query, file, using)
    config |= {"connection": connection, "max_rows": max_rows}
    return add_sensor("sql_sensor", {"script": script}, config, called="wait_for_sql", **options)


def validate(task: Task, root: Path) -> None:
    if any(each.begins or each.ends for each in statements_of(task) or ()):
        raise DefinitionError("A sensor only looks, so its SQL cannot begin or end a transaction.")


def execute(call: Call) -> Completion:
    try:
        found = run_query(call, read_only=True)
    except NoDatabase as error:
        return call.not_yet(str(error))
    if (rows := found.first) and any(list(rows[0].values())[:1]):
        return completion_of(found, call)
    return call.not_yet(f"The first row is {rows[0]!r:.200}." if rows else "There is no row.")
