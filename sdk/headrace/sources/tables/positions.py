"""Points in a table's history, and the event data for the range between two of them."""

from typing import Any, NamedTuple, TypeAlias

from msgspec import Struct

from headrace_model.errors import HeadraceError


class DeltaPosition(Struct, frozen=True, tag="delta"):
    version: int = -1  # before the first commit
    fingerprint: str | None = None  # tells this commit from the same version of a recreated table
    time_ms: int = 0
    incarnation: str = ""  # changes whenever the table is found to have been recreated


class IcebergPosition(Struct, frozen=True, tag="iceberg"):
    table_uuid: str
    snapshot_id: int | None = None
    # What is still needed of the snapshot once it has expired.
    sequence: int = 0
    time_ms: int = 0
    rows: str | None = None
    rollbacks: int = 0


class Watermark(Struct, frozen=True, tag="sql"):
    value: Any = None


Position: TypeAlias = DeltaPosition | IcebergPosition | Watermark


class Changes(NamedTuple):
    position: Position
    rows_changed: bool


class NoTable(HeadraceError):
    """There is no table to read, though there may be one later."""


def describe(before: Position, after: Position) -> dict[str, Any]:
    """The event's data. Each range is bounded as its format's own incremental reads expect."""
    match before, after:
        case DeltaPosition(), DeltaPosition() if before.incarnation == after.incarnation:
            return _versions(before.version + 1, after.version, recreated=False)
        case _, DeltaPosition():
            return _versions(0, after.version, recreated=True)
        case IcebergPosition(), IcebergPosition() if before.table_uuid == after.table_uuid:
            rolled_back = after.rollbacks > before.rollbacks
            return _snapshots(before.snapshot_id, after, rolled_back=rolled_back, recreated=False)
        case _, IcebergPosition():
            return _snapshots(None, after, rolled_back=False, recreated=True)
    assert isinstance(before, Watermark)
    assert isinstance(after, Watermark)
    return {"format": "sql", "previous": before.value, "watermark": after.value}


def _versions(first: int, last: int, **flags: bool) -> dict[str, Any]:
    return {"format": "delta", "from_version": first, "to_version": last, **flags}


def _snapshots(after: int | None, to: IcebergPosition, **flags: bool) -> dict[str, Any]:
    return {
        "format": "iceberg",
        "from_snapshot_id": after,
        "to_snapshot_id": to.snapshot_id,
        **flags,
    }
