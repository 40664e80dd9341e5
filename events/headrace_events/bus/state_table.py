"""Service state in SQLite: the truth on the embedded bus, and a cache on Kafka."""

import sqlite3
from collections.abc import Iterator, Mapping

from headrace_events.system.sqlite import Database

# Files of 0.1.0 have it WITHOUT ROWID, and the statements below work on both. There, a row of over
# 1,000 bytes, as most runs' are, takes a page of its own.
SCHEMA = """
CREATE TABLE IF NOT EXISTS state (
    partition INTEGER NOT NULL, key TEXT NOT NULL, value BLOB NOT NULL,
    PRIMARY KEY (partition, key)
)
"""
_PAGE = 200
_AFTER_ANY_TEXT = "\U0010ffff"


class StateTable:
    def __init__(self, database: Database, partition: int) -> None:
        self._database = database
        self._partition = partition

    def get(self, key: str) -> bytes | None:
        rows = self._database.rows(
            "SELECT value FROM state WHERE partition = ? AND key = ?", self._partition, key
        )
        return rows[0][0] if rows else None

    def scan(self, prefix: str, start: str = "") -> Iterator[tuple[str, bytes]]:
        start = max(prefix, start)
        while rows := self._database.rows(
            "SELECT key, value FROM state WHERE partition = ? AND key >= ? AND key < ? "
            "ORDER BY key LIMIT ?",
            self._partition,
            start,
            prefix + _AFTER_ANY_TEXT,
            _PAGE,
        ):
            yield from rows
            if len(rows) < _PAGE:
                return
            start = rows[-1][0] + "\1"

    def apply(self, connection: sqlite3.Connection, changes: Mapping[str, bytes | None]) -> None:
        # In order of key, so that rows of one page are written together.
        rows = [(self._partition, key, changes[key]) for key in sorted(changes)]
        # First, so that new rows take the room of old ones and fewer pages are split.
        connection.executemany(
            "DELETE FROM state WHERE partition = ? AND key = ?",
            [row[:2] for row in rows if row[2] is None],
        )
        connection.executemany(
            "INSERT INTO state VALUES (?, ?, ?) "
            "ON CONFLICT (partition, key) DO UPDATE SET value = excluded.value",
            [row for row in rows if row[2] is not None],
        )
