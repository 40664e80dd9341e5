"""One run's rows of a copy of history, from which another copy can go on folding."""

import sqlite3
from collections.abc import Collection
from typing import Any

from msgspec import Struct

from headrace_events.records import Partition, Positions

_RUN_COLUMNS = {"runs": "id", "attempts": "run_id", "log_spans": "run_id"}


class Excerpt(Struct, frozen=True):
    tables: dict[str, list[Any]]

    @classmethod
    def from_positions(cls, positions: Positions) -> "Excerpt":
        """Of a run that has no record before these."""
        return cls({"positions": [(*partition, at) for partition, at in positions.items()]})

    @property
    def positions(self) -> Positions:
        return {Partition(topic, number): at for topic, number, at in self.tables["positions"]}


def take(connection: sqlite3.Connection, run_id: str, partitions: Collection[Partition]) -> Excerpt:
    """`partitions` are those of the run that the excerpt is to cover."""

    def rows(table: str, test: str, *arguments: object) -> list[Any]:
        query = f"SELECT * FROM {table} WHERE {test} ORDER BY rowid"
        return [
            [each.decode() if isinstance(each, bytes) else each for each in row]  # all JSON
            for row in connection.execute(query, arguments)
        ]

    tables = {table: rows(table, f"{id} = ?", run_id) for table, id in _RUN_COLUMNS.items()}
    where = "topic = ? AND number = ?"
    tables["marks"] = [row for each in partitions for row in rows("marks", where, *each)]
    tables["positions"] = [(rows("positions", where, *it) or [[*it, 0]])[0] for it in partitions]
    return Excerpt(tables)


def load(connection: sqlite3.Connection, excerpt: Excerpt) -> None:
    for table in (*_RUN_COLUMNS, "marks", "positions"):
        if rows := excerpt.tables.get(table):
            places = ", ".join("?" * len(rows[0]))
            connection.executemany(f"INSERT INTO {table} VALUES ({places})", rows)
