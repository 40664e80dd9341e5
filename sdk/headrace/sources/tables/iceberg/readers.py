"""Finds an Iceberg table's current metadata: through its catalog, or in its folder."""

import re
import time
from abc import ABC, abstractmethod
from contextlib import closing
from datetime import datetime
from functools import lru_cache
from typing import Any

import msgspec

from headrace.extras import importing
from headrace.sources.tables.databases import Database
from headrace.sources.tables.folders import Folder
from headrace.sources.tables.iceberg.history import History
from headrace.sources.tables.iceberg.metadata import Unparsable, parse_history
from headrace.sources.tables.iceberg.pyiceberg_internals import unparsed_metadata
from headrace.sources.tables.positions import Changes, NoTable, Position
from headrace_model.errors import UsageError

_METADATA_FILE = re.compile(r"v?(\d+)\b.*\.metadata\.json(\.gz)?")
_WRITING_SECONDS = 30
_CACHED_FILES = 8


class _IcebergReader(ABC):
    @abstractmethod
    def load(self) -> History: ...

    def position_at(self, deployed: datetime) -> Position:
        return self.load().position_at(deployed)

    def changes_since(self, since: Position) -> Changes:
        return self.load().changes_since(since)


class FolderReader(_IcebergReader):
    """With no catalog to ask, the metadata file written last is taken to be current."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._history = lru_cache(maxsize=_CACHED_FILES)(self._parse)

    def load(self) -> History:
        files = [
            (int(match[1]), modified, name)
            for name, modified in self._folder.files("metadata").items()
            if (match := _METADATA_FILE.fullmatch(name))
        ]
        while files:
            # Numbers start again beside the files of a dropped table, and a copy scrambles times.
            numbers = {max(files)[0], max(files, key=lambda file: (file[1], file[0]))[0]}
            candidates = (file for file in files if file[0] in numbers)
            histories = {file: self._unless_being_written(*file[1:]) for file in candidates}
            if all(histories.values()):
                return _current([(file[0], each) for file, each in histories.items() if each])
            files = [file for file in files if histories.get(file, True)]
        raise NoTable

    def _unless_being_written(self, modified: float, name: str) -> History | None:
        try:
            return self._history(name, modified)
        except Unparsable:
            if time.time() - modified < _WRITING_SECONDS:
                return None
            raise

    def _parse(self, name: str, modified: float) -> History:
        """`modified` is there for the cache."""
        return parse_history(self._folder.read(f"metadata/{name}") or b"", f"metadata/{name}")


def _current(numbered: list[tuple[int, History]]) -> History:
    """Commits that raced share a number, and only the catalog knows which one won.

    Of those, take the last to change rows, so that a failed compaction hides no change.
    """
    number, newest = max(numbered, key=lambda each: each[1].updated_ms)
    raced = [h for n, h in numbered if (n, h.table_uuid) == (number, newest.table_uuid)]
    return max(raced, key=lambda each: (each.rows_changed_ms, each.updated_ms))


class CatalogReader(_IcebergReader):
    def __init__(self, location: str | None, identifier: str, options: dict[str, Any]) -> None:
        with importing("iceberg"):
            from pyiceberg.catalog import load_catalog

        self._identifier = identifier
        properties = {key: _as_property(value) for key, value in options.items()}
        name = properties.pop("name", None)
        if uri := location or properties.get("uri"):
            properties["uri"] = uri
            if "://" not in uri or uri.startswith(("sqlite", "postgres")):
                with closing(Database(uri)) as database:
                    name = name or self._name_in(database)
                properties |= {"uri": database.url, "init_catalog_tables": "false"}
        self._catalog = load_catalog(name, **properties)

    def load(self) -> History:
        from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError, ValidationError

        try:
            metadata = self._catalog.load_table(self._identifier).metadata
        except (NoSuchTableError, NoSuchNamespaceError):
            raise self._absent() from None
        except (ValidationError, ValueError):  # pyiceberg refuses column types that it lacks
            if (content := unparsed_metadata(self._catalog, self._identifier)) is None:
                raise
        else:
            # Without pyiceberg's defaults, one of which is a random table-uuid.
            fields = metadata.model_dump(mode="json", exclude_unset=True)
            content = msgspec.json.encode(fields)
        return parse_history(content, f"What the catalog holds for {self._identifier}")

    def close(self) -> None:
        self._catalog.close()

    def _name_in(self, database: Database) -> str:
        """One database can hold several catalogs, each under the name that its writers chose."""
        rows = database.rows("select catalog_name, table_namespace, table_name from iceberg_tables")
        names = sorted(str(row[0]) for row in rows if f"{row[1]}.{row[2]}" == self._identifier)
        if not names:
            raise self._absent()
        if len(names) > 1:
            raise UsageError(
                f"The catalogs {', '.join(names)} each have a table {self._identifier}. "
                f'Choose one with a secret= that holds {{"name": "{names[0]}"}}.'
            )
        return names[0]

    def _absent(self) -> NoTable:
        return NoTable(f"The catalog has no table {self._identifier}.")


def _as_property(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool | int) else value
