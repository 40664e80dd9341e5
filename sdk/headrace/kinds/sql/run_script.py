"""Runs a script on a named connection, and gives its first rows as JSON data."""

import math
import re
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec

from headrace.extending import context
from headrace.kinds.sql.lexer import read_tokens
from headrace.kinds.sql.parameters import Bound, bind
from headrace.kinds.sql.sessions import ResultSet, Session, open_session
from headrace.kinds.sql.statements import has_own_transactions, split
from headrace.templating.pieces import Pieces
from headrace_model import limits
from headrace_model.errors import HeadraceError

_LOGGED_CHARACTERS = 2000  # of a statement or an error
_CANNOT_BIND = re.compile(
    r"syntax error|no parameter|parameters (are )?not|prepared", re.IGNORECASE
)
_ONLY_VALUES = (
    "\nValues are bound parameters, which a database takes only where a value can stand, and often "
    "not in CREATE, ALTER, SET or COPY."
)


class QueryFailed(HeadraceError):
    """The database could not be reached, or refused a statement."""


class Rows(NamedTuple):
    first: list[dict[str, Any]]
    total: int


def run_sql(
    connection: str,
    script: str | Pieces,
    parameters: Mapping[str, Any] | None = None,
    *,
    transaction: bool = True,
    whole: bool = False,
    max_rows: int | None = None,
    read_only: bool = False,
    origin: str = "the SQL",
    shared: Session | None = None,
) -> Rows:
    """In a running task: the rows of the last statement that gives any.

    `connection` names the secret that holds the URL. With `parameters`, `:name` stands for one of
    them. A `whole` script is sent as one statement. `read_only` commits nothing. The rows
    are as many as `max_rows` allows and a result can hold. A `shared` session stays open.
    """
    session = shared or open_session(context().secret(connection), read_only=read_only)
    pieces: Pieces = [script] if isinstance(script, str) else script
    statements = split(read_tokens(pieces, session.driver.dialect, parameters), whole=whole)
    transaction = not has_own_transactions(statements, whole=whole) and transaction
    bound = [bind(statement, session.driver) for statement in statements]
    if not shared:
        _connect(session, connection)
    rows, has_begun = Rows([], 0), False
    with nullcontext() if shared else closing(session), session.cancellable():
        if not transaction:
            session.commit_each_statement()
        for each in bound:
            print(_abridged(each.text), flush=True)
            with _on_error(f"The statement on line {each.statement.line} of {origin} failed", each):
                # Inside a transaction, SQLite passes over some pragmas without a word.
                if transaction and not has_begun and each.statement.words[0] != "pragma":
                    session.begin(writes=not all(other.only_reads for other in statements))
                    has_begun = True
                for result in session.execute(each):
                    rows = _read(result, max_rows) or rows
        if has_begun and not read_only:
            with _on_error("The commit failed"):
                session.commit()
    return rows


def shared_session(connection: str) -> Session:
    """For several scripts that share settings and temporary tables. The caller closes it."""
    _connect(session := open_session(context().secret(connection), read_only=False), connection)
    return session


def _connect(session: Session, connection: str) -> None:
    with _on_error(f"Cannot connect to {connection!r}"):
        session.connect()


def _read(result: ResultSet, max_rows: int | None) -> Rows | None:
    if result.columns is None:
        print(f"-- rows changed: {result.changed:,}" if result.changed >= 0 else "-- done")
        return None
    names, kept, total = _distinct(result.columns), [], 0
    most, room = limits.MAP_ITEMS if max_rows is None else max_rows, limits.VALUE_BYTES - len("[")
    # Read to the end, as a later row may fail, or call a function for its effect.
    for total, cells in enumerate(result.rows, 1):
        if total <= most and room >= 0:
            row = dict(zip(names, map(_as_data, cells), strict=True))
            if (room := room - len(msgspec.json.encode(row)) - len(",")) >= 0:
                kept.append(row)
    cut = f", of which the result keeps {len(kept):,}" if total > len(kept) else ""
    print(f"-- rows: {total:,}{cut}")
    return Rows(kept, total)


@contextmanager
def _on_error(what: str, bound: Bound | None = None) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # drivers share no base class, and raise built-in errors too
        reason = str(getattr(error, "orig", error)).strip()[:_LOGGED_CHARACTERS]
        hint = _ONLY_VALUES if bound and bound.parameters and _CANNOT_BIND.search(reason) else ""
        raise QueryFailed(f"{what}: {reason}{hint}") from None


def _abridged(text: str) -> str:
    return text if len(text) <= _LOGGED_CHARACTERS else f"{text[:_LOGGED_CHARACTERS]} ..."


def _distinct(columns: Sequence[str]) -> list[str]:
    names: dict[str, None] = {}
    for column in columns:
        name, number = column, 1
        while name in names or (number > 1 and name in columns):
            name = f"{column}_{(number := number + 1)}"
        names[name] = None
    return list(names)


def _as_data(cell: Any) -> Any:
    match cell:
        case float() if not math.isfinite(cell):
            return str(cell)
        case None | str() | int() | float():
            return cell
        case Decimal() if cell.is_finite() and cell == cell.to_integral_value():
            return int(cell)
        case Decimal() if cell.is_finite() and Decimal(repr(float(cell))) == cell:
            return float(cell)
        case date() | time():
            return cell.isoformat()
        case timedelta():
            return cell.total_seconds()
        case bytes() | bytearray() | memoryview():
            return b64encode(cell).decode()
        case list() | tuple():
            return [_as_data(each) for each in cell]
        case dict():
            return {str(key): _as_data(each) for key, each in cell.items()}
    return str(cell)
