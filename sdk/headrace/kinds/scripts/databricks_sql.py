"""Databricks' SQL, whose `:name` is a parameter: on a connection, or in Spark."""

import re
from collections.abc import Callable, Mapping
from contextlib import chdir
from pathlib import Path
from typing import Any, NoReturn

from headrace.kinds.sql.lexer import read_tokens
from headrace.kinds.sql.run_script import Rows, run_sql, shared_session
from headrace.kinds.sql.sessions import Session
from headrace.kinds.sql.statements import split
from headrace.templating.pieces import value_of
from headrace_model.errors import BadValue, suggest

_BRACED_PARAMETER = re.compile(r"\{\{\s*(\w+)\s*\}\}")
_ROWS_SHOWN = 20
_ROWS_KEPT = 1000  # as Databricks keeps of a task's output


class _TooManyRows:
    """Stands for a cell's rows, if some were left out: they can be shown, but not used."""

    def _refuse(self, *_: object) -> NoReturn:
        raise BadValue(f"The %sql cell gave over {_ROWS_KEPT:,} rows, more than _sqldf holds.")

    __iter__ = __len__ = __getitem__ = _refuse


def run_on_warehouse(
    connection: str,
    script: str,
    parameters: Mapping[str, str],
    origin: str,
    session: Session | None = None,
) -> Rows:
    """As on a warehouse, each statement is committed as it ends."""
    pieces = _BRACED_PARAMETER.split(script)
    for name in pieces[1::2]:
        if name not in parameters:
            raise BadValue(f"{origin} needs the parameter {name!r}. {suggest(name, parameters)}")
    bound = [value_of(parameters[each]) if n % 2 else each for n, each in enumerate(pieces)]
    return run_sql(
        connection,
        bound,
        parameters,
        transaction=False,
        max_rows=_ROWS_KEPT,
        origin=origin,
        shared=session,
    )


class SqlCells:
    """The SQL cells of one notebook. They share a session, so what one sets holds for the next."""

    def __init__(
        self, connection: str | None, runner_folder: Path, spark: Callable[[], Any]
    ) -> None:
        self._spark = spark
        self._connection = connection
        self._runner_folder = runner_folder
        self._session: Session | None = None

    def run(self, script: str, widgets: Mapping[str, str], where: str) -> Any:
        """Show and give the last statement's rows: a list of them, or Spark's DataFrame."""
        if not self._connection:
            return _run_in_spark(self._spark(), script, widgets)
        with chdir(self._runner_folder):  # where SQL tasks find a database in a file
            self._session = self._session or shared_session(self._connection)
            origin = f"the cell at {where}"
            rows, total = run_on_warehouse(self._connection, script, widgets, origin, self._session)
        for row in rows[:_ROWS_SHOWN]:
            print(row)
        return rows if len(rows) == total else _TooManyRows()

    def close(self) -> None:
        if self._session:
            self._session.close()


def _run_in_spark(spark: Any, script: str, widgets: Mapping[str, str]) -> Any:
    frame = None
    for statement in split(read_tokens([script], "databricks")):
        text = "".join(token.text for token in statement.tokens)
        used = {name: value for name, value in widgets.items() if f":{name}" in text}
        frame = spark.sql(text, args=used or None)
    if frame is not None and frame.columns:
        frame.show(_ROWS_SHOWN, truncate=False)
    return frame
