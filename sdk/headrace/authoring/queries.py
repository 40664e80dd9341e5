"""Nodes that talk to a database."""

import os
import re
from pathlib import Path
from typing import Any

from headrace.authoring.add_task import Using, add_sensor, add_task, template
from headrace.authoring.builder import current_builder
from headrace.authoring.option_checks import boolean, checked, integer, optional
from headrace.execution.kind_registry import SHIPS
from headrace_model import limits
from headrace_model.bindings import Template
from headrace_model.errors import BadValue, DefinitionError

_File = str | os.PathLike[str] | None
_CHECKS = {
    "transaction": boolean,
    "split": boolean,
    "max_rows": optional(integer(0, limits.MAP_ITEMS)),
}
_LARGEST_FILE = 4 * limits.MIB


def sql(
    statements: str | None = None,
    *,
    connection: str,
    file: _File = None,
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
    checked({"transaction": transaction, "split": split, "max_rows": max_rows}, _CHECKS)
    script, config = _script("sql", statements, file, using)
    config |= {"transaction": transaction, "whole": not split, "max_rows": max_rows}
    return add_task("sql", {"script": script}, config | {"connection": connection}, **options)


def wait_for_sql(
    query: str | None = None,
    *,
    connection: str,
    file: _File = None,
    using: Using = None,
    max_rows: int | None = None,
    **options: Any,
) -> Any:
    """Poll until the first column of the query's first row is not null, false, zero or empty."""
    checked({"max_rows": max_rows}, {"max_rows": optional(integer(1, limits.MAP_ITEMS))})
    script, config = _script("wait_for_sql", query, file, using)
    config |= {"connection": connection, "max_rows": max_rows}
    return add_sensor("sql_sensor", {"script": script}, config, called="wait_for_sql", **options)


def _script(what: str, text: object, file: _File, using: Using) -> tuple[Template, dict[str, Any]]:
    from headrace.authoring.input_checks import in_project

    root = Path(current_builder(what).root)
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
    path = in_project(root, file, "The SQL file")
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
