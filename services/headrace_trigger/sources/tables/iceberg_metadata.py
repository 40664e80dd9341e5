"""Finds an Iceberg table's current metadata: through its catalog, or in its folder."""

import gzip
import re
import time
from functools import lru_cache
from typing import Any

from headrace.extras import importing
from headrace_model.errors import HeadraceError, UsageError
from headrace_trigger.sources.tables import databases
from headrace_trigger.sources.tables.folders import Folder
from headrace_trigger.sources.tables.iceberg import History, Snapshot
from headrace_trigger.sources.tables.marks import NoTable

_METADATA_FILE = re.compile(r"v?(\d+)\b.*\.metadata\.json(\.gz)?")
_GZIP_MAGIC = b"\x1f\x8b"
_WRITING_SECONDS = 30


class _Unparsable(HeadraceError):
    pass


class MetadataFolder:
    """With no catalog to ask, the metadata file written last is taken to be current."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._history = lru_cache(maxsize=2)(self._parse)

    def load(self) -> History:
        files = [
            (int(match[1]), modified, name)
            for name, modified in self._folder.files().items()
            if (match := _METADATA_FILE.fullmatch(name))
        ]
        while files:
            # Numbers start again beside the files of a dropped table, and a copy scrambles times.
            candidates = {max(files), max(files, key=lambda file: (file[1], file[0]))}
            histories = {file: self._unless_being_written(*file[1:]) for file in candidates}
            if all(histories.values()):
                return max(filter(None, histories.values()), key=lambda each: each.updated_ms)
            files = [file for file in files if histories.get(file, True)]
        raise NoTable

    def close(self) -> None:
        self._folder.close()

    def _unless_being_written(self, modified: float, name: str) -> History | None:
        try:
            return self._history(name, modified)
        except _Unparsable:
            if time.time() - modified < _WRITING_SECONDS:
                return None
            raise

    def _parse(self, name: str, modified: float) -> History:
        """`modified` is there for the cache."""
        with importing("iceberg"):
            from pyiceberg.exceptions import ValidationError
            from pyiceberg.table.metadata import TableMetadataUtil

        content = self._folder.read(name) or b""
        try:
            json = gzip.decompress(content) if content.startswith(_GZIP_MAGIC) else content
            return _history_of(TableMetadataUtil.parse_raw(json.decode()))
        except (ValidationError, ValueError, EOFError):
            raise _Unparsable(f"metadata/{name} is not whole Iceberg metadata.") from None


class CatalogEntry:
    def __init__(self, location: str | None, identifier: str, options: dict[str, Any]) -> None:
        with importing("iceberg"):
            from pyiceberg.catalog import load_catalog

        self._identifier = identifier
        properties = {key: _as_property(value) for key, value in options.items()}
        name = properties.pop("name", None)
        if uri := location or properties.get("uri"):
            properties["uri"] = uri
            if "://" not in uri or uri.startswith(("sqlite", "postgres")):
                database = databases.Database(uri)
                try:
                    name = name or self._name_in(database)
                finally:
                    database.close()
                properties |= {"uri": database.url, "init_catalog_tables": "false"}
        self._catalog = load_catalog(name, **properties)

    def load(self) -> History:
        from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError

        try:
            return _history_of(self._catalog.load_table(self._identifier).metadata)
        except (NoSuchTableError, NoSuchNamespaceError):
            raise self._absent() from None

    def close(self) -> None:
        self._catalog.close()

    def _name_in(self, database: databases.Database) -> str:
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


def _history_of(metadata: Any) -> History:
    return History(
        table_uuid=str(metadata.table_uuid),
        updated_ms=metadata.last_updated_ms,
        current_id=metadata.current_snapshot_id,
        snapshots={each.snapshot_id: _snapshot_of(each) for each in metadata.snapshots},
        log=[(entry.timestamp_ms, entry.snapshot_id) for entry in metadata.snapshot_log],
    )


def _snapshot_of(snapshot: Any) -> Snapshot:
    summary = snapshot.summary
    counts = summary.additional_properties if summary is not None else {}
    is_compaction = summary is not None and summary.operation.value == "replace"
    # Streaming writers commit on a timer, whether or not they have rows.
    is_empty = "total-records" in counts and not any(
        name.startswith(("added-", "deleted-", "removed-")) for name in counts
    )
    return Snapshot(
        id=snapshot.snapshot_id,
        parent_id=snapshot.parent_snapshot_id,
        sequence=snapshot.sequence_number or 0,
        time_ms=snapshot.timestamp_ms,
        rows=counts.get("total-records"),
        changes_rows=not (is_compaction or is_empty),
    )
