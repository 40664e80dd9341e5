"""Queries that leave no trace on a database: no open transaction, no write, no new file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from headrace.connections.databases import open_engine, parse_url
from headrace.sources.tables.positions import NoTable
from headrace_model.errors import HeadraceError, UsageError


class Database:
    def __init__(self, url_or_path: str) -> None:
        url = parse_url(url_or_path)
        self._file: Path | None = None
        options: dict[str, Any] = {"pool_pre_ping": True}
        if url.get_backend_name() == "sqlite":
            from sqlalchemy import NullPool

            self._file = Path(url.database or "").absolute()
            url = url.set(database=self._file.as_uri(), query={"mode": "ro", "uri": "true"})
            # A kept connection would go on reading a file that has been replaced.
            options = {"poolclass": NullPool}
        self._engine = open_engine(url, **options)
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
                    return list(result.fetchmany(limit) if limit else result.fetchall())
        except DBAPIError as error:
            reason = " ".join(str(error.orig).split())
            raise HeadraceError(f"Cannot query the database: {reason}") from None

    def close(self) -> None:
        self._engine.dispose()
