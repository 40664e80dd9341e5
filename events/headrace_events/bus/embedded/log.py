"""The embedded bus's tables, and every statement on them."""

import sqlite3
import time
from collections.abc import Mapping, Sequence

import msgspec

from headrace_events.bus import state_table
from headrace_events.database import Database
from headrace_events.records import MAX_RECORD_BYTES, Delivery, Partition, Positions, Record
from headrace_events.topics import Keeps, Topic
from headrace_model.errors import Unreachable

SCHEMA = f"""
CREATE TABLE IF NOT EXISTS partitions (
    id INTEGER PRIMARY KEY, topic TEXT NOT NULL, number INTEGER NOT NULL, keeps TEXT NOT NULL,
    next_offset INTEGER NOT NULL DEFAULT 0, owner_epoch INTEGER NOT NULL DEFAULT 0,
    UNIQUE (topic, number)
);
CREATE TABLE IF NOT EXISTS records (
    partition INTEGER NOT NULL, offset INTEGER NOT NULL, key BLOB, value BLOB, headers BLOB,
    appended_at REAL NOT NULL, replaces INTEGER NOT NULL,
    UNIQUE (partition, offset)
);
CREATE UNIQUE INDEX IF NOT EXISTS latest_per_key ON records (partition, key) WHERE replaces;
{state_table.SCHEMA}
"""
_BRIEF_SECONDS = 300
_FEW_RECORDS = 24
_READ_RECORDS = 500
_READ_BYTES = 4 * MAX_RECORD_BYTES
_decode_headers = msgspec.msgpack.Decoder(list[tuple[str, bytes]]).decode


class Log:
    """Methods that take a connection run inside a write transaction."""

    def __init__(self, database: Database, namespace: str) -> None:
        self._database = database
        self._prefix = f"{namespace}."
        self.ids: dict[Partition, int] = {}
        self.known_ends: Positions = {}  # as `ends` last found them

    def load_layout(self) -> None:
        self.ids = {
            Partition(topic.removeprefix(self._prefix), number): id
            for id, topic, number in self._database.rows("SELECT id, topic, number FROM partitions")
            if topic.startswith(self._prefix)
        }
        self.ends()

    def ends(self) -> Positions:
        ends = dict(self._database.rows("SELECT id, next_offset FROM partitions"))
        self.known_ends = {partition: ends[id] for partition, id in self.ids.items()}
        return self.known_ends

    def read(self, partition: Partition, start: int, end: int) -> list[Delivery]:
        last = end - 1 if end - start <= _FEW_RECORDS else self._last_that_fits(partition, start)
        rows = self._database.rows(
            "SELECT offset, key, value, headers, appended_at FROM records "
            "WHERE partition = ? AND offset BETWEEN ? AND ? ORDER BY offset",
            self.ids[partition],
            start,
            last,
        )
        return [
            Delivery(partition, offset, key, value, _decode_headers(headers), appended_at)
            for offset, key, value, headers, appended_at in rows
        ]

    def _last_that_fits(self, partition: Partition, start: int) -> int:
        sizes = self._database.rows(
            "SELECT offset, length(value) FROM records WHERE partition = ? AND offset >= ? "
            "ORDER BY offset LIMIT ?",
            self.ids[partition],
            start,
            _READ_RECORDS,
        )
        last, total = -1, 0
        for offset, size in sizes:
            last, total = offset, total + (size or 0)
            if total >= _READ_BYTES:
                break
        return last

    def create(self, connection: sqlite3.Connection, counts: Mapping[Topic, int]) -> None:
        existing = {topic for (topic,) in connection.execute("SELECT topic FROM partitions")}
        connection.executemany(
            "INSERT INTO partitions (topic, number, keeps) VALUES (?, ?, ?)",
            [
                (self._prefix + topic.name, number, topic.keeps.name)
                for topic, count in counts.items()
                if self._prefix + topic.name not in existing
                for number in range(count)
            ],
        )

    def append(self, connection: sqlite3.Connection, records: Sequence[Record]) -> list[int]:
        next_offsets: dict[int, int] = {}
        keeps: dict[int, str] = {}
        rows, now = [], time.time()
        for partition, key, value, headers in records:
            if len(value or b"") > MAX_RECORD_BYTES:
                raise Unreachable(f"A record for {partition.topic} is too large for the bus.")
            id = self.ids[partition]
            if id not in next_offsets:
                next_offsets[id], keeps[id] = connection.execute(
                    "SELECT next_offset, keeps FROM partitions WHERE id = ?", (id,)
                ).fetchone()
            replaces = keeps[id] == Keeps.LATEST_PER_KEY.name
            packed = msgspec.msgpack.encode(headers)
            rows.append((id, next_offsets[id], key, value, packed, now, replaces))
            next_offsets[id] += 1
        connection.executemany("REPLACE INTO records VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
        for id, offset in next_offsets.items():
            connection.execute("UPDATE partitions SET next_offset = ? WHERE id = ?", (offset, id))
            if keeps[id] == Keeps.BRIEFLY.name:
                connection.execute(
                    "DELETE FROM records WHERE partition = ? AND appended_at < ?",
                    (id, now - _BRIEF_SECONDS),
                )
        return [row[1] for row in rows]

    def trim(self, connection: sqlite3.Connection, before: Positions) -> None:
        connection.executemany(
            "DELETE FROM records WHERE partition = ? AND offset < ?",
            [(self.ids[partition], offset) for partition, offset in before.items()],
        )

    def take_over(self, connection: sqlite3.Connection, partition: Partition) -> int:
        connection.execute(
            "UPDATE partitions SET owner_epoch = owner_epoch + 1 WHERE id = ?",
            (self.ids[partition],),
        )
        return self.owner_epoch(connection, partition)

    def owner_epoch(self, connection: sqlite3.Connection, partition: Partition) -> int:
        query = "SELECT owner_epoch FROM partitions WHERE id = ?"
        return int(connection.execute(query, (self.ids[partition],)).fetchone()[0])
