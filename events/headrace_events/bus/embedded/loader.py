"""Fills an empty embedded bus from a backup."""

import sqlite3
from collections.abc import Collection, Sequence

from headrace_events import topics
from headrace_events.bus.embedded.log import Log
from headrace_events.bus.interface import Bus, Loader
from headrace_events.bus.state_table import StateTable
from headrace_events.records import Delivery, Partition
from headrace_events.system.sqlite import Database
from headrace_events.topics import Topic


class EmbeddedLoader(Loader):
    def __init__(self, bus: Bus, database: Database, log: Log) -> None:
        self._bus = bus
        self._database = database
        self._log = log

    async def existing(self, wanted: Collection[Topic]) -> dict[Topic, list[int]]:
        self._log.load_layout()
        ends = self._log.ends(self._log.ids)
        found = {it: [end for at, end in ends.items() if at.topic == it.name] for it in wanted}
        return {topic: offsets for topic, offsets in found.items() if offsets}

    async def create(self, wanted: Collection[Topic], partitions: int) -> None:
        await self._bus.create(wanted, partitions)

    async def delete(self, unwanted: Collection[Topic]) -> None:
        await self._database.write(lambda connection: self._log.delete(connection, unwanted))
        self._log.load_layout()

    async def start_at(self, partition: Partition, offset: int) -> None:
        await self._database.write(lambda held: self._log.move_end(held, partition, offset))

    async def write(self, partition: Partition, records: Sequence[Delivery], end: int) -> None:
        def apply(connection: sqlite3.Connection) -> None:
            if partition.topic in topics.CHANGELOGS:
                changes = {(each.key or b"").decode(): each.value for each in records}
                StateTable(self._database, self._log.ids[partition]).apply(connection, changes)
            else:
                self._log.place(connection, partition, records, end)

        await self._database.write(apply)
