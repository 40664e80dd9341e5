"""One connection to a database, with what each kind of database needs done differently."""

import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from headrace.connections.databases import open_engine, parse_url
from headrace.extending import unless_finished
from headrace.extras import importing
from headrace.kinds.sql.parameters import Bound, Driver

_LOCK_SECONDS = 600  # for a database in a file, which takes one writer at a time
_BATCH = 1000


class NoDatabase(Exception):
    """The database's file does not exist, and a sensor must not create it."""


class ResultSet(NamedTuple):
    columns: Sequence[str] | None
    rows: Iterator[Sequence[Any]]
    changed: int = -1


def open_session(url_or_path: str, *, read_only: bool) -> "Session":
    url = parse_url(url_or_path.strip())
    backend = url.get_backend_name()
    is_file = backend in ("sqlite", "duckdb") and url.database and ":" not in url.database
    if read_only and is_file and not Path(url.database).exists():
        raise NoDatabase(f"There is no database at {Path(url.database).absolute()} yet.")
    if backend == "duckdb":
        return _DuckDB(url)
    if backend == "sqlite":
        return _SQLite(url)
    return _Postgres(url) if url.drivername == "postgresql+psycopg" else Session(url)


class Session:
    """As the DB-API has it: a transaction is open until it is committed."""

    def __init__(self, url: Any, **engine_options: Any) -> None:
        from sqlalchemy import NullPool

        self._engine = open_engine(url, poolclass=NullPool, **engine_options)
        dialect = self._engine.dialect
        self.driver = Driver(dialect.name, dialect.paramstyle, dialect.identifier_preparer.quote)

    def connect(self) -> None:
        self._pooled = self._engine.raw_connection()
        self._connection = self._pooled.driver_connection

    def commit_each_statement(self) -> None:
        self._engine.dialect.set_isolation_level(self._connection, "AUTOCOMMIT")

    def begin(self, *, writes: bool) -> None:
        pass

    def commit(self) -> None:
        self._connection.commit()

    def cancellable(self) -> AbstractContextManager[None]:
        """Inside it, ending the attempt also cancels the query."""
        return nullcontext()

    def execute(self, bound: Bound) -> Iterator[ResultSet]:
        """A batch or a procedure has several results. Read each before asking for the next."""
        cursor = self._connection.cursor()
        cursor.execute(bound.text, *([bound.parameters] if bound.parameters else []))
        yield _result_set(cursor)
        # SQL Server reports a later statement's error only when its result is reached.
        while self._has_moved_to_next_result(cursor):
            yield _result_set(cursor)

    def _has_moved_to_next_result(self, cursor: Any) -> bool:
        """The DB-API lets a driver leave `nextset` out, or have it raise."""
        unsupported = getattr(self._engine.dialect.dbapi, "NotSupportedError", NotImplementedError)
        try:
            return hasattr(cursor, "nextset") and bool(cursor.nextset())
        except (unsupported, NotImplementedError):
            return False

    def close(self) -> None:
        """What is not committed is rolled back."""
        self._pooled.invalidate()


def _result_set(cursor: Any) -> ResultSet:
    if not cursor.description:
        return ResultSet(None, iter(()), cursor.rowcount)
    batches = iter(lambda: list(cursor.fetchmany(_BATCH)), [])
    return ResultSet([column[0] for column in cursor.description], chain.from_iterable(batches))


class _SQLite(Session):
    def __init__(self, url: Any) -> None:
        timeout = float(url.query.get("timeout", _LOCK_SECONDS))
        # Left to itself, the driver would begin no transaction for CREATE or DROP.
        super().__init__(url, connect_args={"isolation_level": None, "timeout": timeout})
        # SQLite reads a "name" that it does not know as a string, and a `name` never.
        self.driver = self.driver._replace(quote="`{}`".format)

    def begin(self, *, writes: bool) -> None:
        # One that reads first and writes later would fail, and not wait, if another wrote.
        self._connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")


class _Postgres(Session):
    def connect(self) -> None:
        import psycopg

        super().connect()
        self._connection.add_notice_handler(lambda n: print(f"{n.severity}: {n.message_primary}"))
        self._connection.prepare_threshold = None  # poolers cannot keep prepared statements
        self._connection.autocommit = True
        # For when this process is killed outright. Servers before version 14 lack it.
        with suppress(psycopg.Error):
            self._connection.execute("SET client_connection_check_interval = '2s'")

    def begin(self, *, writes: bool) -> None:
        self._connection.autocommit = False

    def cancellable(self) -> AbstractContextManager[None]:
        return unless_finished(lambda: self._connection.cancel_safe(timeout=1.5))

    def execute(self, bound: Bound) -> Iterator[ResultSet]:
        if bound.statement.is_batch or not bound.statement.only_reads:
            return super().execute(bound)
        return iter([self._stream(bound)])

    def _stream(self, bound: Bound) -> ResultSet:
        # Otherwise the driver would hold every row in memory.
        cursor = self._connection.cursor()
        rows = cursor.stream(bound.text, bound.parameters or None)
        if (first := next(rows, None)) is None:
            return ResultSet((), rows)
        return ResultSet([column.name for column in cursor.description], chain([first], rows))


class _DuckDB(Session):
    """Through its own driver, as SQLAlchemy has no dialect for it."""

    def __init__(self, url: Any) -> None:
        with importing("duckdb"):
            import duckdb

        self._duckdb, self._url = duckdb, url
        self.driver = Driver("duckdb")

    def connect(self) -> None:
        path, config = self._url.database or ":memory:", dict(self._url.query)
        deadline, has_logged = time.monotonic() + _LOCK_SECONDS, False
        while True:
            try:
                self._connection = self._duckdb.connect(path, config=config)
                return
            except self._duckdb.IOException as error:
                if "Could not set lock" not in str(error) or time.monotonic() > deadline:
                    raise
            if not has_logged:
                print("Waiting for another process to close the database.", flush=True)
            has_logged = True
            time.sleep(0.2)

    def commit_each_statement(self) -> None:
        pass

    def begin(self, *, writes: bool) -> None:
        self._connection.begin()

    def execute(self, bound: Bound) -> Iterator[ResultSet]:
        result = _result_set(self._connection.execute(bound.text, bound.parameters))
        # DuckDB answers every statement with rows, if only with how many it changed.
        if result.columns in (["Count"], ["Success"]) and not bound.statement.only_reads:
            counts = [row[0] for row in result.rows if result.columns == ["Count"]]
            result = ResultSet(None, iter(()), counts[0] if counts else -1)
        yield result

    def close(self) -> None:
        self._connection.close()
