"""Waits until a query gives a row whose first column is not null, false, zero or empty."""

from pathlib import Path

from headrace.execution.call import Call, Completion
from headrace.kinds.sql import task as sql
from headrace.kinds.sql.sessions import NoDatabase
from headrace_model.errors import DefinitionError
from headrace_model.spec import Task


def validate(task: Task, root: Path) -> None:
    if any(each.begins or each.ends for each in sql.statements_of(task) or ()):
        raise DefinitionError("A sensor only looks, so its SQL cannot begin or end a transaction.")


def execute(call: Call) -> Completion:
    try:
        found = sql.query(call, only_to_look=True)
    except NoDatabase as absence:
        return call.not_yet(str(absence))
    if (rows := found.first) and any(list(rows[0].values())[:1]):
        return sql.completion_of(found, call)
    return call.not_yet(f"The first row is {rows[0]!r:.200}." if rows else "There is no row.")
