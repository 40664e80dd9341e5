"""Reads an SQL table's watermark. Any new value is a change, be it lower or NULL."""

import math
from datetime import UTC, date, datetime, time
from decimal import Decimal

import msgspec

from headrace.sources.tables.databases import Database
from headrace.sources.tables.positions import Changes, NoTable, Position, Watermark
from headrace_model.errors import UsageError
from headrace_model.triggers import SQL_BASELINE_WITHIN

_LONGEST_WATERMARK = 4096


class SqlReader(Database):
    def __init__(self, url_or_path: str, query: str) -> None:
        super().__init__(url_or_path)
        self._query = query

    def position_at(self, deployed: datetime) -> Position:
        try:
            current = self._watermark()
        except NoTable:
            return Watermark(None)
        # A deploy in the future means that the clocks differ, so it may really be long past.
        is_prompt = abs(datetime.now(UTC) - deployed) <= SQL_BASELINE_WITHIN
        return current if is_prompt else Watermark(None)

    def changes_since(self, since: Position) -> Changes:
        current = self._watermark()
        return Changes(since, False) if current == since else Changes(current, True)

    def _watermark(self) -> Watermark:
        rows = self.rows(self._query, limit=2)
        if len(rows) > 1:
            raise UsageError(
                "The query gives several rows. It must give one, as 'select max(id) ...' does."
            )
        columns = [_as_json(value) for row in rows for value in row] or [None]
        if len(msgspec.json.encode(columns)) > _LONGEST_WATERMARK:
            raise UsageError(f"The watermark is over {_LONGEST_WATERMARK} bytes. Select its hash.")
        return Watermark(columns[0] if len(columns) == 1 else columns)


def _as_json(value: object) -> object:
    """A form that loses no precision, and is the same after a trip through the cursor."""
    match value:
        case None | int() | str():
            return value
        case float() if math.isfinite(value):
            return value
        case Decimal():
            return format(value, "f")
        case datetime() if value.tzinfo:
            return value.astimezone(UTC).isoformat()  # whatever the session's time zone
        case date() | time():
            return value.isoformat()
        case bytes() | memoryview():
            return value.hex()
        case _:
            return str(value)
