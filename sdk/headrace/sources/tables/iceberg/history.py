"""Reads an Iceberg table's snapshots: a tree, which rollback branches and expiry prunes."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, Protocol

from headrace.sources.tables.positions import IcebergMark, Look, Mark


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

    def mark_at(self, moment: datetime) -> IcebergMark:
        moment_ms = moment.timestamp() * 1000
        if self.updated_ms <= moment_ms:
            return self._mark(self.current_id)
        earlier = [id for time_ms, id in self.log if time_ms <= moment_ms]
        return self._mark(earlier[-1] if earlier else None)

    def look(self, since: Mark) -> Look:
        if not isinstance(since, IcebergMark) or since.table_uuid != self.table_uuid:
            return Look(self._mark(self.current_id), rows_changed=True)
        if since.snapshot_id == self.current_id:
            return Look(since, rows_changed=False)
        mark = self._mark(self.current_id, since.rollbacks + self._has_abandoned(since))
        return Look(mark, not self._has_same_rows(since))

    def _mark(self, id: int | None, rollbacks: int = 0) -> IcebergMark:
        if id is None or not (each := self.snapshots.get(id)):
            return IcebergMark(self.table_uuid, id, rollbacks=rollbacks)
        return IcebergMark(self.table_uuid, id, each.sequence, each.time_ms, each.rows, rollbacks)

    def _ancestry(self, id: int | None) -> Iterator[Snapshot]:
        """A snapshot, its parent and so on, as far back as they have not expired."""
        while id is not None and (snapshot := self.snapshots.get(id)):
            yield snapshot
            id = snapshot.parent_id

    def _has_abandoned(self, mark: IcebergMark) -> bool:
        """The current line reaches back past the mark without passing through it."""
        line = list(self._ancestry(self.current_id))
        if any(mark.snapshot_id in (each.id, each.parent_id) for each in line):
            return False
        return any(each.time_ms <= mark.time_ms for each in line)

    def _has_same_rows(self, mark: IcebergMark) -> bool:
        """No, unless it can be shown: an expired snapshot may have changed anything."""
        current = self._with_same_rows(self.current_id, mark)
        return not current.isdisjoint(self._with_same_rows(mark.snapshot_id, mark))

    def _with_same_rows(self, id: int | None, mark: IcebergMark) -> set[int | None]:
        """A snapshot, and the ancestors that it only rearranges. None is the table at its birth."""
        ids = {id}
        for each in self._ancestry(id):
            if each.changes_rows:
                break
            if each.parent_id is not None or (each.rows == "0" and each.sequence <= 1):
                ids.add(each.parent_id)
            elif (each.sequence, each.rows) == (mark.sequence + 1, mark.rows):
                ids.add(mark.snapshot_id)  # pyiceberg erases the link to an expired parent
        return ids


class HistorySource(Protocol):
    def load(self) -> History: ...
    def close(self) -> None: ...


class IcebergReader:
    def __init__(self, source: HistorySource) -> None:
        self._source = source

    def mark_at(self, deployed: datetime) -> Mark:
        return self._source.load().mark_at(deployed)

    def look(self, since: Mark) -> Look:
        return self._source.load().look(since)

    def close(self) -> None:
        self._source.close()
