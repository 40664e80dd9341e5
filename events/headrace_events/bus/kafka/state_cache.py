"""A local copy of one changelog partition, with the offset that it has reached."""

import heapq
import sqlite3
import time
import zlib
from collections.abc import Iterator, Mapping

from headrace_events.bus import state_table
from headrace_events.bus.kafka.topic_rules import LEAST_TOMBSTONE_SECONDS
from headrace_events.system.sqlite import CacheDamaged, Database
from headrace_model.limits import MIB

SCHEMA = f"""
{state_table.SCHEMA};
CREATE TABLE IF NOT EXISTS progress (id INTEGER PRIMARY KEY, offset INTEGER, current_at REAL)
"""
# The table's partition column tells the rows that end in a checksum from those of 0.1.0.
_PLAIN, _CHECKSUMMED = 0, 1
_UNSAVED_KEYS = 500
_UNSAVED_BYTES = 4 * MIB
_UNSAVED_SECONDS = 1


class StateCache:
    """The latest changes are only in memory, as the next owner can read them from the changelog.

    That keeps a write to this file off the path from one task to the next.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._table = state_table.StateTable(database, _CHECKSUMMED)
        self._unsaved: dict[str, bytes | None] = {}
        self._unsaved_bytes = 0
        self._save_at = 0.0
        saved = database.rows("SELECT offset, current_at FROM progress")
        self.offset: int = saved[0][0] if saved else 0
        # The copy lacks no deletion made before this. Catching up in part, or saving late, must
        # not move it.
        self._current_at: float = saved[0][1] if saved else time.time()

    def get(self, key: str) -> bytes | None:
        if key in self._unsaved:
            return self._unsaved[key]
        saved = self._table.get(key)
        return None if saved is None else self._checked(saved)

    def scan(self, prefix: str, start: str = "") -> Iterator[tuple[str, bytes]]:
        unsaved = {k: v for k, v in self._unsaved.items() if k.startswith(prefix) and k >= start}
        saved = (
            (k, self._checked(v)) for k, v in self._table.scan(prefix, start) if k not in unsaved
        )
        return heapq.merge(saved, sorted((k, v) for k, v in unsaved.items() if v is not None))

    def _checked(self, saved: bytes) -> bytes:
        """SQLite does not notice damage inside a value, on which a core would then act."""
        if _with_checksum(value := saved[:-4]) != saved:
            self._database.discard()
            raise CacheDamaged(self._database.path)
        return value

    async def upgrade(self) -> None:
        def add_checksums(connection: sqlite3.Connection) -> None:
            connection.create_function("with_checksum", 1, _with_checksum)
            connection.execute(
                "UPDATE state SET partition = ?, value = with_checksum(value) WHERE partition = ?",
                (_CHECKSUMMED, _PLAIN),
            )

        await self._database.write(add_checksums)

    async def resume_from(
        self, end: int, tombstone_seconds: float = LEAST_TOMBSTONE_SECONDS
    ) -> int:
        """Where to read on from. A copy that cannot be brought up to date is emptied first."""
        # An older copy may have missed deletions whose tombstones are gone by now.
        if 0 < self.offset <= end and time.time() - self._current_at < tombstone_seconds / 2:
            return self.offset
        await self.empty()
        return 0

    async def empty(self) -> None:
        def delete(connection: sqlite3.Connection) -> None:
            connection.execute("DELETE FROM state")
            connection.execute("DELETE FROM progress")

        await self._database.write(delete)
        self.offset, self._current_at = 0, time.time()

    def mark_current(self) -> None:
        """For an owner that has just committed, which shows that no other has taken over."""
        self._current_at = time.time()

    async def apply(self, changes: Mapping[str, bytes | None], offset: int) -> None:
        self._unsaved |= changes
        self.offset = offset
        self._unsaved_bytes += sum(map(len, filter(None, changes.values())))
        if (
            len(self._unsaved) >= _UNSAVED_KEYS
            or self._unsaved_bytes >= _UNSAVED_BYTES
            or time.monotonic() >= self._save_at
        ):
            await self.save()

    async def save(self) -> None:
        if not self._unsaved:
            return
        progress = self.offset, self._current_at

        def write(connection: sqlite3.Connection) -> None:
            rows = {k: None if v is None else _with_checksum(v) for k, v in self._unsaved.items()}
            self._table.apply(connection, rows)
            connection.execute("REPLACE INTO progress VALUES (0, ?, ?)", progress)

        await self._database.write(write)
        self._unsaved, self._unsaved_bytes = {}, 0
        self._save_at = time.monotonic() + _UNSAVED_SECONDS


def _with_checksum(value: bytes) -> bytes:
    return value + zlib.crc32(value).to_bytes(4)
