"""Queries that leave no trace on a database: no open transaction, no write, no new file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from headrace.extras import importing
from headrace_model.errors import HeadraceError, UsageError
from headrace_trigger.sources.tables.marks import NoTable

_PSYCOPG_SCHEMES = ("postgres", "postgresql", "postgresql+psycopg")
# Without these, a server that vanishes from the network is waited on for hours.
_POSTGRES_DEFAULTS = {
    "application_name": "headrace",
    "connect_timeout": "10",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
}


class Database:
    def __init__(self, url_or_path: str) -> None:
        is_postgres = url_or_path.partition("://")[0] in _PSYCOPG_SCHEMES
        with importing("postgres" if is_postgres else "sql"):
            import sqlalchemy

            url = _parse(url_or_path)
            self._file: Path | None = None
            options: dict[str, Any] = {"pool_pre_ping": True}
            if url.get_backend_name() == "sqlite":
                self._file = Path(url.database or "").absolute()
                read_only = {"mode": "ro", "uri": "true"}
                url = url.set(database=self._file.as_uri(), query=read_only)
                # A kept connection would go on reading a file that has been replaced.
                options = {"poolclass": sqlalchemy.NullPool}
            elif is_postgres:
                query = _POSTGRES_DEFAULTS | dict(url.query)
                url = url.set(drivername="postgresql+psycopg", query=query)
            else:
                _require_driver(url)
            self._engine = sqlalchemy.create_engine(url, **options)  # connects only on use
        self.url: str = url.render_as_string(hide_password=False)

    def rows(self, query: str, limit: int | None = None) -> Sequence[Sequence[object]]:
        from sqlalchemy.exc import DBAPIError

        if self._file and not self._file.exists():
            raise NoTable(f"There is no SQLite database at {self._file}.")
        try:
            with self._engine.connect() as connection:  # which rolls back as it ends
                as_written = connection.execution_options(no_parameters=True)  # % and : are SQL's
                with as_written.exec_driver_sql(query) as result:
                    if not result.returns_rows:
                        raise UsageError("The query must select something.")
                    return result.fetchmany(limit) if limit else result.fetchall()
        except DBAPIError as error:
            reason = " ".join(str(error.orig).split())
            raise HeadraceError(f"Cannot query the database: {reason}") from None

    def close(self) -> None:
        self._engine.dispose()


def _parse(url_or_path: str) -> Any:
    from sqlalchemy import URL, make_url
    from sqlalchemy.exc import ArgumentError

    if Path(url_or_path).is_absolute():
        return URL.create("sqlite", database=url_or_path)
    try:
        return make_url(url_or_path)
    except (ArgumentError, ValueError):  # whose text may quote a part of the password
        raise UsageError(
            "The database's URL must look like postgresql://user:password@host:5432/name."
        ) from None


def _require_driver(url: Any) -> None:
    """No extra covers the drivers of other databases."""
    from sqlalchemy.exc import NoSuchModuleError

    try:
        url.get_dialect().import_dbapi()
    except (ImportError, NoSuchModuleError) as error:
        raise UsageError(
            f"Install SQLAlchemy's driver for {url.drivername}:// "
            f"where the trigger service runs ({error})."
        ) from None
