"""Polls a table with the reader for its format, and decides when its changes fire.

A reader's `position_at(deployed)` is where the table was at the deploy or, if that cannot be known,
some earlier point. `changes_since(position)` is where it is now, and whether its rows have changed.
"""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, TypeAlias, TypeVar

import msgspec
from msgspec import Struct

from headrace.connections.file_systems import options_in
from headrace.extending import Found, Passed, Poll, Postponed
from headrace.sources.tables.delta import DeltaReader
from headrace.sources.tables.folders import LocalFolder, RemoteFolder
from headrace.sources.tables.iceberg.readers import CatalogReader, FolderReader
from headrace.sources.tables.positions import Changes, IcebergPosition, NoTable, Position, describe
from headrace.sources.tables.sql import SqlReader
from headrace_model.triggers import Table

Result = TypeVar("Result")
_Format = DeltaReader | FolderReader
Reader: TypeAlias = "SqlReader | CatalogReader | _EitherFormat"


class Progress(Struct, frozen=True, array_like=True):
    """A table's cursor. A compaction moves only `seen`, so the next run's range has no gap."""

    covered: Position
    seen: Position
    changed_at: datetime | None = None  # when rows that no run covers were last seen to change

    @property
    def cursor(self) -> Any:
        return msgspec.to_builtins(self if self.changed_at else (self.covered, self.seen))

    def after(self, changes: Changes, now: datetime) -> "Progress":
        changed_at = now if changes.rows_changed else self.changed_at
        return Progress(self.covered, changes.position, changed_at)

    def outcome(
        self, table: Table, fired_at: datetime | None, now: datetime
    ) -> Found | Passed | Postponed:
        if self.changed_at is None:
            return Passed(self.cursor)
        due = self.changed_at + table.quiet  # if nothing more changes
        if fired_at and table.min_interval:
            due = max(due, fired_at + table.min_interval)
        if now < due:
            return Postponed(self.cursor, due)
        return Found(Progress(self.seen, self.seen).cursor, describe(self.covered, self.seen))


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
        return SqlReader(table.location or (secret or "").strip(), table.query)
    options = options_in(table.secret, lambda _: secret or "")
    if table.identifier:
        return CatalogReader(table.location, table.identifier, options)
    assert table.location
    return _EitherFormat(table.location, options)


class _EitherFormat:
    """A folder, which may come to hold a table of either format, or of one after the other."""

    def __init__(self, location: str, options: dict[str, Any]) -> None:
        self._location = location
        is_remote = "://" in location
        self._folder = RemoteFolder(location, options) if is_remote else LocalFolder(location)
        self._readers: list[_Format] = [DeltaReader(self._folder), FolderReader(self._folder)]

    def position_at(self, deployed: datetime) -> Position:
        return self._read_first(self._readers, lambda reader: reader.position_at(deployed))

    def changes_since(self, since: Position) -> Changes:
        # A folder can be both at once, so the format that it had is asked first.
        readers = self._readers[::-1] if isinstance(since, IcebergPosition) else self._readers
        return self._read_first(readers, lambda reader: reader.changes_since(since))

    def close(self) -> None:
        self._folder.close()

    def _read_first(self, readers: list[_Format], read: Callable[[_Format], Result]) -> Result:
        for reader in readers:
            with suppress(NoTable):
                return read(reader)
        raise NoTable(f"There is no Delta or Iceberg table at {self._location} yet.")
