"""Parses the snapshots out of Iceberg metadata. The rest, such as column types, is not read."""

import gzip
import zlib
from typing import Any

import msgspec
from msgspec import Struct

from headrace.sources.tables.iceberg.history import History, Snapshot
from headrace_model.errors import HeadraceError

_GZIP_MAGIC = b"\x1f\x8b"
_NO_SNAPSHOT = -1  # as older writers say it


class Unparsable(HeadraceError):
    pass


class _Snapshot(Struct, rename="kebab"):
    snapshot_id: int
    timestamp_ms: int
    parent_snapshot_id: int | None = None
    sequence_number: int | None = None
    summary: dict[str, Any] | None = None

    @property
    def rows(self) -> str | None:
        total = (self.summary or {}).get("total-records")
        return None if total is None else str(total)


class _LogEntry(Struct, rename="kebab"):
    snapshot_id: int
    timestamp_ms: int


class _Metadata(Struct, rename="kebab"):
    last_updated_ms: int
    table_uuid: str | None = None  # optional in format version 1
    current_snapshot_id: int | None = None
    snapshots: list[_Snapshot] | None = None
    snapshot_log: list[_LogEntry] | None = None


def parse_history(content: bytes, origin: str) -> History:
    try:
        json = gzip.decompress(content) if content.startswith(_GZIP_MAGIC) else content
        metadata = msgspec.json.decode(json, type=_Metadata)
    except (msgspec.DecodeError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise Unparsable(f"{origin} is not whole Iceberg metadata: {error}.") from None
    by_id = {each.snapshot_id: each for each in metadata.snapshots or ()}
    current_id = metadata.current_snapshot_id
    return History(
        table_uuid=(metadata.table_uuid or "").lower(),
        updated_ms=metadata.last_updated_ms,
        current_id=None if current_id == _NO_SNAPSHOT else current_id,
        snapshots={
            id: Snapshot(
                id=id,
                parent_id=each.parent_snapshot_id,
                sequence=each.sequence_number or 0,
                time_ms=each.timestamp_ms,
                rows=each.rows,
                changes_rows=_changes_rows(each, by_id.get(each.parent_snapshot_id or 0)),
            )
            for id, each in by_id.items()
        },
        log=[(entry.timestamp_ms, entry.snapshot_id) for entry in metadata.snapshot_log or ()],
    )


def _changes_rows(snapshot: _Snapshot, parent: _Snapshot | None) -> bool:
    """Yes, unless the summary shows otherwise: all its counts are optional."""
    summary = snapshot.summary or {}
    if summary.get("operation") == "replace":  # compaction
        return False
    if any(name.startswith(("added-", "deleted-", "removed-")) for name in summary):
        return True
    # Streaming writers commit on a timer, whether or not they have rows.
    if summary.get("changed-partition-count") == "0":
        return False
    # A total of 0 shows nothing: some writers give that for every commit.
    has_same_total = parent and snapshot.rows == parent.rows and snapshot.rows not in (None, "0")
    return not (summary.get("operation") == "append" and has_same_total)
