"""Reads the whole bus in one read transaction, which holds up no writer."""

import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from headrace_events import topics
from headrace_events.bus.embedded.log import decode_headers
from headrace_events.bus.interface import Cut, TakeRecords
from headrace_events.records import Delivery, Partition
from headrace_events.topics import Topic
from headrace_model.errors import Unreachable
from headrace_model.limits import MIB

_BATCH_RECORDS = 1000
_SPAN_OF_RECORDS = "SELECT coalesce(min(offset), ?2), ?2 FROM records WHERE partition = ?1"
_SPAN_OF_STATE = "SELECT 0, count(*) FROM state WHERE partition = ?"


async def snapshot(path: Path, namespace: str, wanted: Collection[Topic], take: TakeRecords) -> Cut:
    address = f"{path.absolute().as_uri()}?mode=ro"
    try:
        with closing(sqlite3.connect(address, uri=True, isolation_level=None)) as connection:
            connection.execute("BEGIN")
            ids, cut = _partitions(connection, f"{namespace}.", {each.name for each in wanted})
            done, total = 0, sum(cut.ends.values()) - sum(cut.starts.values())
            for partition, id in ids.items():
                start = cut.starts[partition]
                for batch in _in_batches(_records(connection, partition, id)):
                    await take(batch, done + batch[-1].offset + 1 - start, total)
                done += cut.ends[partition] - start
            await take([], total, total)
            return cut
    except sqlite3.Error as error:
        raise Unreachable(f"Cannot read {path}: {error}.") from error


def _partitions(
    connection: sqlite3.Connection, prefix: str, names: set[str]
) -> tuple[dict[Partition, int], Cut]:
    ids, cut = {}, Cut(datetime.now(UTC), {}, {})
    rows = connection.execute("SELECT id, topic, number, next_offset FROM partitions").fetchall()
    for id, topic, number, end in rows:
        name = topic.removeprefix(prefix)
        if topic.startswith(prefix) and (name in names or name.startswith(topics.LOCAL)):
            ids[partition := Partition(name, number)] = id
            if name in topics.CHANGELOGS:
                span = connection.execute(_SPAN_OF_STATE, (id,))
            else:
                span = connection.execute(_SPAN_OF_RECORDS, (id, end))
            cut.starts[partition], cut.ends[partition] = span.fetchone()
    return ids, cut


def _records(connection: sqlite3.Connection, partition: Partition, id: int) -> Iterator[Delivery]:
    if partition.topic in topics.CHANGELOGS:
        now = datetime.now(UTC).timestamp()
        query = "SELECT key, value FROM state WHERE partition = ? ORDER BY key"
        rows = connection.execute(query, (id,))
        for offset, (key, value) in enumerate(rows):
            yield Delivery(partition, offset, key.encode(), value, (), now)
        return
    rows = connection.execute(
        "SELECT offset, key, value, headers, appended_at FROM records "
        "WHERE partition = ? AND headers IS NOT NULL ORDER BY offset",
        (id,),
    )
    for offset, key, value, headers, appended_at in rows:
        yield Delivery(partition, offset, key, value, decode_headers(headers), appended_at)


def _in_batches(records: Iterator[Delivery]) -> Iterator[list[Delivery]]:
    batch, size = [], 0
    for each in records:
        batch.append(each)
        size += len(each.value or b"")
        if len(batch) >= _BATCH_RECORDS or size >= MIB:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
