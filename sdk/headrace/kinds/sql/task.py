"""Runs an SQL script. Its result is the rows of the last statement that gives any."""

from pathlib import Path

from headrace.authoring.input_checks import require_secret_name, written
from headrace.execution.call import Call, Completion
from headrace.kinds.sql.parameters import Driver, bind
from headrace.kinds.sql.run_script import Rows, run_sql
from headrace.kinds.sql.statements import Statement, has_own_transactions, split
from headrace.kinds.sql.tokens import SYNTAXES, ScriptError, read_tokens
from headrace.templating.rendering import UNKNOWN
from headrace_model import limits
from headrace_model.errors import DefinitionError
from headrace_model.spec import Task

_ROWS_FOR_SHOW = 100


def validate(task: Task, root: Path) -> None:
    statements_of(task)


def statements_of(task: Task) -> list[Statement] | None:
    """Or None, if only a run can tell. The dialect is a secret, so any one may accept them."""
    require_secret_name(task, "connection")
    if (pieces := written(task, "script")) == [UNKNOWN]:
        return None
    problems, whole = [], task.config.get("whole", False)
    for dialect in SYNTAXES:
        try:
            statements = split(read_tokens(pieces, dialect), whole=whole)
        except ScriptError as problem:
            problems.append(problem)
            continue
        try:
            has_own_transactions(statements, whole=whole)
            for statement in statements:
                bind(statement, Driver(dialect))
        except ScriptError as problem:
            problems.insert(0, problem)
            break
        if not statements:
            raise DefinitionError("The SQL has no statement.")
        return statements
    if file := task.config.get("file"):
        raise DefinitionError(problems[0].problem, f"{file}:{problems[0].line}")
    raise DefinitionError(str(problems[0]))


def execute(call: Call) -> Completion:
    rows = query(call)
    call.context.set("row_count", rows.total)
    return completion_of(rows, call)


def completion_of(rows: Rows, call: Call) -> Completion:
    """A part of the rows must never pass for all of them, unless `max_rows` asked for it."""
    if len(rows.first) in (rows.total, call.task.config.get("max_rows")):
        return Completion(rows.first)
    result_error = (
        f"The query of {call.context.task!r} gives {rows.total:,} rows, and a result holds at most "
        f"{limits.MAP_ITEMS:,} rows and {limits.describe_size(limits.VALUE_BYTES)}. To pass them "
        f"on, select less, or keep only the first with max_rows={len(rows.first)} or fewer."
    )
    return Completion(rows.first[:_ROWS_FOR_SHOW], result_error=result_error)


def query(call: Call, *, only_to_look: bool = False) -> Rows:
    config = call.task.config
    options = {key: config[key] for key in ("transaction", "whole", "max_rows") if key in config}
    script, origin = call.pieces_of("script"), config.get("file", "the SQL")
    return run_sql(
        config["connection"], script, only_to_look=only_to_look, origin=origin, **options
    )
