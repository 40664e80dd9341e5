"""Chooses the reader for a table trigger."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Any, TypeVar

from headrace.connections.options import options_in
from headrace.sources.tables.databases import Database
from headrace.sources.tables.delta import DeltaReader
from headrace.sources.tables.folders import open_folder
from headrace.sources.tables.iceberg.history import IcebergReader
from headrace.sources.tables.iceberg.readers import CatalogEntry, MetadataFolder
from headrace.sources.tables.positions import IcebergMark, Look, Mark, NoTable, Reader
from headrace.sources.tables.sql import SqlReader
from headrace_events.config.secret_store import SecretStore
from headrace_model.triggers import Table

Answer = TypeVar("Answer")


def open_reader(table: Table, secrets: SecretStore) -> Reader:
    """It may block."""
    if table.query:
        url = secrets.get(table.secret).strip() if table.secret else table.location
        assert url
        return SqlReader(Database(url), table.query)
    options = options_in(table.secret, secrets.get)
    if table.identifier:
        return IcebergReader(CatalogEntry(table.location, table.identifier, options))
    assert table.location
    return _EitherFormat(table.location, options)


class _EitherFormat:
    """A folder, which may come to hold a table of either format, or of one after the other."""

    def __init__(self, location: str, options: dict[str, Any]) -> None:
        self._location = location
        self._delta = DeltaReader(open_folder(f"{location}/_delta_log", options))
        self._iceberg = IcebergReader(MetadataFolder(open_folder(f"{location}/metadata", options)))

    def mark_at(self, deployed: datetime) -> Mark:
        return self._ask(lambda reader: reader.mark_at(deployed), self._delta, self._iceberg)

    def look(self, since: Mark) -> Look:
        # A folder can be both at once, so the format that it had is asked first.
        if isinstance(since, IcebergMark):
            return self._ask(lambda reader: reader.look(since), self._iceberg, self._delta)
        return self._ask(lambda reader: reader.look(since), self._delta, self._iceberg)

    def close(self) -> None:
        self._delta.close()
        self._iceberg.close()

    def _ask(self, question: Callable[[Reader], Answer], *readers: Reader) -> Answer:
        for reader in readers:
            with suppress(NoTable):
                return question(reader)
        raise NoTable(f"There is no Delta or Iceberg table at {self._location} yet.")
