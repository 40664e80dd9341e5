"""How far a table has been read, how far runs cover it, and when the next run is due. No I/O."""

from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from headrace.extending import Found, Passed, Postponed
from headrace.sources.tables.positions import Changes, Position, describe
from headrace_model.triggers import Table


class Progress(Struct, frozen=True, array_like=True, omit_defaults=True):
    """A table's cursor. A compaction moves only `seen`, so the next run's range has no gap."""

    covered: Position
    seen: Position
    changed_at: datetime | None = None  # when rows that no run covers were last seen to change

    @property
    def cursor(self) -> Any:
        return msgspec.to_builtins(self)

    def after(self, changes: Changes, now: datetime) -> "Progress":
        return Progress(
            self.covered, changes.position, now if changes.rows_changed else self.changed_at
        )

    def due(self, table: Table, fired_at: datetime | None) -> datetime | None:
        """When the trigger fires if nothing more changes."""
        if self.changed_at is None:
            return None
        quiet_at = self.changed_at + table.quiet
        if fired_at is None or not table.min_interval:
            return quiet_at
        return max(quiet_at, fired_at + table.min_interval)

    def outcome(
        self, table: Table, fired_at: datetime | None, now: datetime
    ) -> Found | Passed | Postponed:
        due = self.due(table, fired_at)
        if due is None:
            return Passed(self.cursor)
        if now < due:
            return Postponed(self.cursor, due)
        return Found(Progress(self.seen, self.seen).cursor, describe(self.covered, self.seen))
