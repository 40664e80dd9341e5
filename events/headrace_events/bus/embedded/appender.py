"""Appends records, and gives them to this process's readers without a query.

A service's reader may get them while their transaction is still open. What the service makes of
them then joins that transaction, so an event passes the trigger service, the planner and the
dispatcher in one synced commit. The write lock is held by then, so offsets and times are final.
"""

import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence

from headrace_events.bus.embedded.log import Log
from headrace_events.bus.embedded.reader import EmbeddedReader
from headrace_events.records import Delivery, Partition, Record
from headrace_events.system.sqlite import Database


class Appender:
    def __init__(self, database: Database, log: Log) -> None:
        self.readers: set[EmbeddedReader] = set()
        # By changelog, the epochs of the owners in this process that may still commit.
        self.epochs: dict[Partition, int] = {}
        self._database = database
        self._log = log
        self._ahead: set[EmbeddedReader] = set()  # those with records of the open transaction

    async def append(
        self, records: Sequence[Record], first: Callable[[sqlite3.Connection], None] | None = None
    ) -> list[Delivery]:
        """`first` runs in the same transaction. If it raises, nothing is appended."""
        now = 0.0

        def apply(connection: sqlite3.Connection) -> list[Delivery]:
            nonlocal now
            now = now or time.time()  # a second try must store what a reader may have seen
            if first:
                first(connection)
            return self._log.append(connection, records, now)

        return await self._database.write(apply, self._offer, self._offer_uncommitted)

    def end_transaction(self, is_committed: bool) -> None:
        while self._ahead:
            reader = self._ahead.pop()
            reader.end_transaction(is_committed)
            if not is_committed and reader.changelog:
                self.epochs.pop(reader.changelog, None)

    def _offer(self, committed: Sequence[Delivery]) -> None:
        for partition, deliveries, size in _by_partition(committed):
            for reader in self.readers:
                if partition in reader.positions:
                    reader.offer(partition, deliveries, size)

    def _offer_uncommitted(self, appended: Sequence[Delivery]) -> bool:
        is_taken = False
        for partition, deliveries, size in _by_partition(appended):
            for reader in self.readers:
                if partition in reader.early and reader.offer_uncommitted(deliveries, size):
                    self._ahead.add(reader)
                    is_taken = True
        return is_taken


def _by_partition(records: Sequence[Delivery]) -> Iterator[tuple[Partition, list[Delivery], int]]:
    grouped: dict[Partition, list[Delivery]] = {}
    for each in records:
        grouped.setdefault(each.partition, []).append(each)
    for partition, deliveries in grouped.items():
        yield partition, deliveries, sum([len(each.value or b"") for each in deliveries])
