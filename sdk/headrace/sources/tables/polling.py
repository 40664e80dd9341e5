"""Polls a table, with the reader for its format."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, TypeVar

import msgspec

from headrace.connections.options import options_in
from headrace.extending import Found, Passed, Poll, Postponed
from headrace.sources.tables.databases import Database
from headrace.sources.tables.delta import DeltaReader
from headrace.sources.tables.folders import open_folder
from headrace.sources.tables.iceberg.readers import CatalogReader, FolderReader
from headrace.sources.tables.positions import Changes, IcebergPosition, NoTable, Position, Reader
from headrace.sources.tables.progress import Progress
from headrace.sources.tables.sql import SqlReader
from headrace_model.triggers import Table

Result = TypeVar("Result")


def poll(asked: Poll) -> list[Found | Passed | Postponed]:
    table = msgspec.convert(asked.config, Table)
    reader: Reader = asked.reuse(lambda: open_reader(table, asked.secret))
    if asked.cursor is None:
        start = reader.position_at(asked.since)
        # Stored before anything more is read, as an SQL table could not give it again later.
        cursor = Progress(start, start).cursor
        return [Passed(cursor), Postponed(cursor, until=datetime.now(UTC))]
    progress = msgspec.convert(asked.cursor, Progress)
    changes, now = reader.changes_since(progress.seen), datetime.now(UTC)
    return [progress.after(changes, now).outcome(table, asked.fired_at, now)]


def open_reader(table: Table, secret: str | None) -> Reader:
    if table.query:
        return SqlReader(Database(table.location or (secret or "").strip()), table.query)
    options = options_in(table.secret, lambda _: secret or "")
    if table.identifier:
        return CatalogReader(table.location, table.identifier, options)
    assert table.location
    return _EitherFormat(table.location, options)


class _EitherFormat:
    """A folder, which may come to hold a table of either format, or of one after the other."""

    def __init__(self, location: str, options: dict[str, Any]) -> None:
        self._location = location
        self._delta = DeltaReader(open_folder(f"{location}/_delta_log", options))
        self._iceberg = FolderReader(open_folder(f"{location}/metadata", options))

    def position_at(self, deployed: datetime) -> Position:
        return self._read_first(
            lambda reader: reader.position_at(deployed), self._delta, self._iceberg
        )

    def changes_since(self, since: Position) -> Changes:
        # A folder can be both at once, so the format that it had is asked first.
        if isinstance(since, IcebergPosition):
            return self._read_first(
                lambda reader: reader.changes_since(since), self._iceberg, self._delta
            )
        return self._read_first(
            lambda reader: reader.changes_since(since), self._delta, self._iceberg
        )

    def close(self) -> None:
        self._delta.close()
        self._iceberg.close()

    def _read_first(self, read: Callable[[Reader], Result], *readers: Reader) -> Result:
        for reader in readers:
            with suppress(NoTable):
                return read(reader)
        raise NoTable(f"There is no Delta or Iceberg table at {self._location} yet.")
