"""How far a table has been read, how far runs cover it, and when the next run is due. No I/O."""

from datetime import datetime
from typing import Any, NamedTuple, Self

import msgspec
from msgspec import Struct

from headrace.sources.tables.positions import Look, Mark, describe
from headrace_model.triggers import Table


class Report(NamedTuple):
    position: str
    data: dict[str, Any] | None = None  # with it, the report fires the trigger


class Progress(Struct, frozen=True):
    """The two marks part at a compaction: it starts no run, yet the next run's range has no gap."""

    covered: Mark
    seen: Mark
    changed_at: datetime | None = None  # when rows that no run covers were last seen to change

    @classmethod
    def from_position(cls, position: str) -> Self:
        return cls(*msgspec.json.decode(position, type=tuple[Mark, Mark]))

    @property
    def position(self) -> str:
        return msgspec.json.encode((self.covered, self.seen)).decode()

    def after(self, look: Look, now: datetime) -> "Progress":
        return Progress(self.covered, look.mark, now if look.rows_changed else self.changed_at)

    def due(self, table: Table, fired_at: datetime | None) -> datetime | None:
        """When the trigger fires if nothing more changes."""
        if self.changed_at is None:
            return None
        quiet_at = self.changed_at + table.quiet
        if fired_at is None or not table.min_interval:
            return quiet_at
        return max(quiet_at, fired_at + table.min_interval)

    def report(self, table: Table, fired_at: datetime | None, now: datetime) -> Report | None:
        """Nothing while a change is held back, so that a restart finds that change again."""
        due = self.due(table, fired_at)
        if due is None:
            return Report(self.position)
        if now < due:
            return None
        return Report(Progress(self.seen, self.seen).position, describe(self.covered, self.seen))
