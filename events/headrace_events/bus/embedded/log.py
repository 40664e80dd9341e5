"""The embedded bus's tables, and every statement on them."""

import sqlite3
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import msgspec

from headrace_events.bus import state_table
from headrace_events.records import MAX_RECORD_BYTES, Delivery, Partition, Positions, Record
from headrace_events.system.sqlite import Database
from headrace_events.topics import INTERNAL, Retention, Topic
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
_EXPIRY_SECONDS = {Retention.BRIEFLY.name: 300, Retention.A_DAY.name: 24 * 3600}
_FEW_RECORDS = 24
_READ_RECORDS = 500
_READ_BYTES = 4 * MAX_RECORD_BYTES
_DELETED_BYTES = MAX_RECORD_BYTES
_ROW_BYTES = 2000  # its share of the pages that deleting it rewrites
_pack = msgspec.msgpack.Encoder().encode
# A header that another program wrote to Kafka may have no value.
decode_headers: Callable[[bytes], Any] = msgspec.msgpack.Decoder(
    list[tuple[str, bytes | None]]
).decode


class Log:
    """Methods that take a connection run inside a write transaction."""

    def __init__(self, database: Database, namespace: str) -> None:
        self._database = database
        self._prefix = f"{namespace}."
        self.ids: dict[Partition, int] = {}
        self._compacted: set[int] = set()
        self._expiry_seconds: dict[int, int | None] = {}

    def load_layout(self) -> None:
        rows = self._database.rows("SELECT id, topic, number, keeps FROM partitions")
        self.ids = {
            Partition(topic.removeprefix(self._prefix), number): id
            for id, topic, number, _ in rows
            if topic.startswith(self._prefix)
        }
        self._compacted = {
            id for id, *_, retention in rows if retention == Retention.LATEST_PER_KEY.name
        }
        self._expiry_seconds = {id: _EXPIRY_SECONDS.get(retention) for id, *_, retention in rows}

    def ends(self, partitions: Collection[Partition]) -> Positions:
        ends = dict(self._database.rows("SELECT id, next_offset FROM partitions"))
        return {partition: ends[self.ids[partition]] for partition in partitions}

    def start(self, partition: Partition) -> int:
        query = (
            "SELECT coalesce((SELECT min(offset) FROM records WHERE partition = id), next_offset) "
            "FROM partitions WHERE id = ?"
        )
        return int(self._database.rows(query, self.ids[partition])[0][0])

    def read(self, partition: Partition, start: int, end: int) -> list[Delivery]:
        last = end - 1 if end - start <= _FEW_RECORDS else self._last_that_fits(partition, start)
        return self.between(partition, start, last)

    def between(self, partition: Partition, start: int, last: int) -> list[Delivery]:
        rows = self._database.rows(
            "SELECT offset, key, value, headers, appended_at FROM records "
            "WHERE partition = ? AND offset BETWEEN ? AND ? AND headers IS NOT NULL "
            "ORDER BY offset",
            self.ids[partition],
            start,
            last,
        )
        return [
            Delivery(partition, offset, key, value, decode_headers(headers), appended_at)
            for offset, key, value, headers, appended_at in rows
        ]

    def first_since(self, partition: Partition, time: float) -> int | None:
        query = "SELECT min(offset) FROM records WHERE partition = ? AND appended_at >= ?"
        offset: int | None = self._database.rows(query, self.ids[partition], time)[0][0]
        return offset

    def _last_that_fits(self, partition: Partition, start: int) -> int:
        sizes = self._database.rows(
            "SELECT offset, length(value) FROM records WHERE partition = ? AND offset >= ? "
            "AND headers IS NOT NULL ORDER BY offset LIMIT ?",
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
                (self._prefix + topic.name, number, topic.retention.name)
                for topic, count in counts.items()
                if self._prefix + topic.name not in existing
                for number in range(count)
            ],
        )

    def append(
        self, connection: sqlite3.Connection, records: Sequence[Record], now: float
    ) -> list[Delivery]:
        next_offsets: dict[int, int] = {}
        rows, appended = [], []
        for partition, key, value, headers in records:
            if value and len(value) > MAX_RECORD_BYTES:
                raise Unreachable(f"A record for {partition.topic} is too large for the bus.")
            id = self.ids[partition]
            if (offset := next_offsets.get(id)) is None:
                query = "SELECT next_offset FROM partitions WHERE id = ?"
                (offset,) = connection.execute(query, (id,)).fetchone()
            next_offsets[id] = offset + 1
            rows.append((id, offset, key, value, _pack(headers), now, id in self._compacted))
            appended.append(Delivery(partition, offset, key, value, list(headers), now))
        connection.executemany("REPLACE INTO records VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
        for id, offset in next_offsets.items():
            connection.execute("UPDATE partitions SET next_offset = ? WHERE id = ?", (offset, id))
            if seconds := self._expiry_seconds[id]:
                connection.execute(
                    # Up to the first that stays, so that the rest need not be read.
                    "DELETE FROM records WHERE partition = ?1 AND offset < (SELECT offset FROM "
                    "records WHERE partition = ?1 AND appended_at >= ?2 ORDER BY offset LIMIT 1)",
                    (id, now - seconds),
                )
        return appended

    def trim(self, connection: sqlite3.Connection, before: Positions) -> bool:
        """One step of it. Gives True once there is nothing to delete."""
        room, is_done = _DELETED_BYTES, True
        for partition, end in before.items():
            id, last = self.ids[partition], None
            sizes = connection.execute(
                "SELECT offset, ifnull(length(value), 0) FROM records "
                "WHERE partition = ? AND offset < ? ORDER BY offset",
                (id, end),
            )
            while room > 0 and (row := sizes.fetchone()):
                last, room = row[0], room - row[1] - _ROW_BYTES
            sizes.close()
            if last is not None:
                query = "DELETE FROM records WHERE partition = ? AND offset <= ?"
                connection.execute(query, (id, last))
                is_done = False
        return is_done

    def drop_tombstones(self, connection: sqlite3.Connection) -> bool:
        """As `trim`. Nothing here keeps a copy of a compacted topic that would miss them."""
        return not connection.execute(
            "DELETE FROM records WHERE rowid IN (SELECT rowid FROM records INDEXED BY "
            "latest_per_key WHERE replaces AND value IS NULL LIMIT ?)",
            (_DELETED_BYTES // _ROW_BYTES,),
        ).rowcount

    def place(
        self,
        connection: sqlite3.Connection,
        partition: Partition,
        records: Sequence[Delivery],
        end: int,
    ) -> None:
        """Append records at their own offsets, with their own times."""
        id = self.ids[partition]
        if partition.topic in INTERNAL:
            # A partition starts at its first row, and a service whose position is before that
            # has lost records. So each empty offset gets a row with no headers, which is not read.
            query = "SELECT next_offset FROM partitions WHERE id = ?"
            (first,) = connection.execute(query, (id,)).fetchone()
            taken = {each.offset for each in records}
            connection.executemany(
                "INSERT INTO records VALUES (?, ?, NULL, NULL, NULL, 0, 0)",
                ((id, offset) for offset in range(first, end) if offset not in taken),
            )
        connection.executemany(
            "REPLACE INTO records VALUES (?, ?, ?, ?, ?, ?, ?)",
            [
                (id, offset, key, value, _pack(headers), time, id in self._compacted)
                for _, offset, key, value, headers, time in records
            ],
        )
        self.move_end(connection, partition, end)

    def move_end(self, connection: sqlite3.Connection, partition: Partition, end: int) -> None:
        query = "UPDATE partitions SET next_offset = ? WHERE id = ?"
        connection.execute(query, (end, self.ids[partition]))

    def delete(self, connection: sqlite3.Connection, topics: Collection[Topic]) -> None:
        names = {each.name for each in topics}
        ids = [(id,) for partition, id in self.ids.items() if partition.topic in names]
        connection.executemany("DELETE FROM records WHERE partition = ?", ids)
        connection.executemany("DELETE FROM state WHERE partition = ?", ids)
        connection.executemany("DELETE FROM partitions WHERE id = ?", ids)

    def take_over(self, connection: sqlite3.Connection, partition: Partition) -> int:
        connection.execute(
            "UPDATE partitions SET owner_epoch = owner_epoch + 1 WHERE id = ?",
            (self.ids[partition],),
        )
        return self.owner_epoch(connection, partition)

    def owner_epoch(self, connection: sqlite3.Connection, partition: Partition) -> int:
        query = "SELECT owner_epoch FROM partitions WHERE id = ?"
        return int(connection.execute(query, (self.ids[partition],)).fetchone()[0])
