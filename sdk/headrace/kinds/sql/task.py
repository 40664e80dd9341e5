"""Runs an SQL script. Its result is the rows of the last statement that gives any."""

import os
import re
from pathlib import Path
from typing import Any

from headrace.extending import (
    SHIPS,
    Call,
    Completion,
    StrPath,
    Task,
    Using,
    add_task,
    checks,
    project_root,
    template,
)
from headrace.kinds.sql.lexer import SYNTAXES, ScriptError, read_tokens
from headrace.kinds.sql.parameters import Driver, bind
from headrace.kinds.sql.run_script import Rows, run_sql
from headrace.kinds.sql.statements import Statement, has_own_transactions, split
from headrace.templating.pieces import UNKNOWN
from headrace_model import limits
from headrace_model.bindings import Template
from headrace_model.errors import BadValue, DefinitionError

_PREVIEW_ROWS = 100
_OPTIONS = {
    "transaction": checks.boolean,
    "split": checks.boolean,
    "max_rows": checks.optional(checks.integer(0, limits.MAP_ITEMS)),
}
_LARGEST_FILE = 4 * limits.MIB


def sql(
    statements: str | None = None,
    *,
    connection: str,
    file: StrPath | None = None,
    using: Using = None,
    transaction: bool = True,
    split: bool = True,
    max_rows: int | None = None,
    **options: Any,
) -> Any:
    """Run SQL on the database whose SQLAlchemy URL is in the secret `connection`.

    Each `{{ }}` is a bound parameter. The result is the rows, as dicts, of the last statement
    that gives any: all of them, or the first `max_rows`.
    """
    checks.checked({"transaction": transaction, "split": split, "max_rows": max_rows}, _OPTIONS)
    script, config = read_script("sql", statements, file, using)
    config |= {"transaction": transaction, "whole": not split, "max_rows": max_rows}
    return add_task("sql", {"script": script}, config | {"connection": connection}, **options)


def read_script(
    what: str, text: object, file: StrPath | None, using: Using
) -> tuple[Template, dict[str, Any]]:
    root = project_root(what)
    if (text is None) == (file is None):
        raise DefinitionError(f"{what} needs either its text or file=, and not both.")
    if file is None:
        if isinstance(text, os.PathLike) or (
            isinstance(text, str) and re.fullmatch(r"\S+\.sql", text)
        ):
            raise DefinitionError(f"To run a file, write file={os.fspath(text)!r}.")
        if not isinstance(text, str):
            raise DefinitionError("SQL must be text. Pass values to it with using={...}.")
        return template(text, using), {}
    path = checks.in_project(root, file, "The SQL file")
    try:
        return template(_read(root / path), using), {"file": path, SHIPS: [path]}
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise DefinitionError("It is not UTF-8 text. Save it as UTF-8.", f"{path}:{line}") from None
    except (BadValue, DefinitionError) as problem:
        raise DefinitionError(str(problem), f"{path}:{getattr(problem, 'line', 1)}") from None


def _read(file: Path) -> str:
    try:
        if file.stat().st_size > _LARGEST_FILE:
            limit = limits.describe_size(_LARGEST_FILE)
            raise BadValue(f"It is past the limit of {limit}. Load data with the database's tools.")
        return file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise BadValue(f"It cannot be read: {error.strerror}.") from None


def validate(task: Task, root: Path) -> None:
    statements_of(task)


def statements_of(task: Task) -> list[Statement] | None:
    """None if only a run can tell. The dialect is in a secret, so one that accepts them will do."""
    checks.require_secret_name(task, "connection")
    if (pieces := checks.static_pieces(task, "script")) == [UNKNOWN]:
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
    rows = run_query(call)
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
    return Completion(rows.first[:_PREVIEW_ROWS], result_error=result_error)


def run_query(call: Call, *, read_only: bool = False) -> Rows:
    config = call.task.config
    options = {key: config[key] for key in ("transaction", "whole", "max_rows") if key in config}
    script, origin = call.pieces_of("script"), config.get("file", "the SQL")
    return run_sql(config["connection"], script, read_only=read_only, origin=origin, **options)
