"""Reads an Iceberg table's snapshots: a tree, as a rollback starts a new branch."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from headrace.sources.tables.positions import Changes, IcebergPosition, Position


class Snapshot(NamedTuple):
    id: int
    parent_id: int | None
    sequence: int  # always 0 in format version 1
    time_ms: int
    rows: str | None
    changes_rows: bool


@dataclass(frozen=True)
class History:
    table_uuid: str
    updated_ms: int
    current_id: int | None
    snapshots: dict[int, Snapshot]
    log: list[tuple[int, int]]  # when, in milliseconds, each snapshot became current

    @property
    def rows_changed_ms(self) -> int:
        """When a snapshot that changes rows last became current."""
        unchanged = {each.id for each in self.snapshots.values() if not each.changes_rows}
        return max((time_ms for time_ms, id in self.log if id not in unchanged), default=0)

    def position_at(self, moment: datetime) -> IcebergPosition:
        moment_ms = moment.timestamp() * 1000
        if self.updated_ms <= moment_ms:
            return self._position(self.current_id)
        earlier = [id for time_ms, id in self.log if time_ms <= moment_ms]
        return self._position(earlier[-1] if earlier else None)

    def changes_since(self, since: Position) -> Changes:
        if not isinstance(since, IcebergPosition) or since.table_uuid != self.table_uuid:
            return Changes(self._position(self.current_id), rows_changed=True)
        if since.snapshot_id == self.current_id:
            return Changes(since, rows_changed=False)
        position = self._position(self.current_id, since.rollbacks + self._was_rolled_back(since))
        return Changes(position, not self._has_same_rows(since))

    def _position(self, id: int | None, rollbacks: int = 0) -> IcebergPosition:
        if id is None or not (each := self.snapshots.get(id)):
            return IcebergPosition(self.table_uuid, id, rollbacks=rollbacks)
        return IcebergPosition(
            self.table_uuid, id, each.sequence, each.time_ms, each.rows, rollbacks
        )

    def _ancestry(self, id: int | None) -> Iterator[Snapshot]:
        """A snapshot, its parent and so on, as far back as they have not expired."""
        while id is not None and (snapshot := self.snapshots.get(id)):
            yield snapshot
            id = snapshot.parent_id

    def _was_rolled_back(self, position: IcebergPosition) -> bool:
        """The current snapshot's ancestors go back past the position, but do not include it."""
        line = list(self._ancestry(self.current_id))
        if any(position.snapshot_id in (each.id, each.parent_id) for each in line):
            return False
        return any(each.time_ms <= position.time_ms for each in line)

    def _has_same_rows(self, position: IcebergPosition) -> bool:
        """No, unless it can be shown: an expired snapshot may have changed anything."""
        current = self._with_same_rows(self.current_id, position)
        return not current.isdisjoint(self._with_same_rows(position.snapshot_id, position))

    def _with_same_rows(self, id: int | None, position: IcebergPosition) -> set[int | None]:
        """A snapshot, and the ancestors that it only rearranges. None is the new, empty table."""
        ids = {id}
        for each in self._ancestry(id):
            if each.changes_rows:
                break
            if each.parent_id is not None or (each.rows == "0" and each.sequence <= 1):
                ids.add(each.parent_id)
            elif (each.sequence, each.rows) == (position.sequence + 1, position.rows):
                ids.add(position.snapshot_id)  # pyiceberg erases the link to an expired parent
        return ids
