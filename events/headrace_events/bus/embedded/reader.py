"""Reads the log. What this process wrote is handed over in memory, and the rest is queried."""

import asyncio
from collections.abc import Collection, Sequence

from headrace_events.bus.embedded.log import Log
from headrace_events.bus.interface import InputNotCommitted, Reader
from headrace_events.records import Delivery, Partition, Positions
from headrace_model.limits import MIB

# Covers a writer that dies between its commit and its signal.
_POLL_SECONDS = 1
_BUFFER_RECORDS = 500
_BUFFER_BYTES = MIB


class EmbeddedReader(Reader):
    def __init__(self, log: Log, start: Positions) -> None:
        self.positions = dict(start)
        self.early: Collection[Partition] = ()
        self.changelog: Partition | None = None
        self._log = log
        self._loop = asyncio.get_running_loop()
        self._has_more = asyncio.Event()
        self._ends = dict(start)  # as far as is known
        self._poll_at = 0.0
        self._buffer: list[Delivery] = []
        self._buffered_bytes = 0
        self._after_buffer = dict(start)
        self._shrunk: set[Partition] = set()
        self._is_ahead = False  # of what is committed
        self._is_void = False

    def read_early(self, partitions: Collection[Partition], changelog: Partition) -> None:
        self.early, self.changelog = frozenset(partitions), changelog

    def update_ends(self, ends: Positions) -> None:
        for partition, known in self._ends.items():
            if ends[partition] > known:
                self._ends[partition] = ends[partition]
                self._has_more.set()
            elif ends[partition] < known and not self._is_ahead:
                self._shrunk.add(partition)

    def take_interrupted(self) -> Collection[Partition]:
        shrunk, self._shrunk = self._shrunk, set()
        return shrunk

    def offer(self, partition: Partition, committed: Sequence[Delivery], size: int) -> None:
        end = committed[-1].offset + 1
        if not self._add_to_buffer(committed, size) and end > self._ends[partition]:
            self._ends[partition] = end
            self._has_more.set()

    def offer_uncommitted(self, appended: Sequence[Delivery], size: int) -> bool:
        """If it takes them, call `end_transaction` before the next transaction begins."""
        is_taken = self._add_to_buffer(appended, size)
        self._is_ahead |= is_taken
        return is_taken

    def end_transaction(self, is_committed: bool) -> None:
        self._is_ahead = False
        if not is_committed:
            self._is_void = True
            self._has_more.set()

    def _add_to_buffer(self, records: Sequence[Delivery], size: int) -> bool:
        """If they are the next to be read of their partition, and there is room."""
        partition, end = records[0].partition, records[-1].offset + 1
        if (
            records[0].offset != self._after_buffer[partition]
            or len(self._buffer) + len(records) > _BUFFER_RECORDS
            or self._buffered_bytes + size > _BUFFER_BYTES
        ):
            return False
        self._buffer += records
        self._buffered_bytes += size
        self._after_buffer[partition] = end
        self._ends[partition] = max(self._ends[partition], end)
        self._has_more.set()
        return True

    async def read(self, seconds: float) -> list[Delivery]:
        deadline = self._loop.time() + seconds
        await asyncio.sleep(0)  # a reader with a long backlog must not starve its neighbours
        while True:
            if self._is_void:
                raise InputNotCommitted
            if (now := self._loop.time()) >= self._poll_at:
                self.update_ends(self._log.ends(self._ends))
                self._poll_at = now + _POLL_SECONDS
            if self.positions != self._ends or now >= deadline:
                return self._take()
            self._has_more.clear()
            timeout = self._loop.call_later(min(deadline, self._poll_at) - now, self._has_more.set)
            try:
                await self._has_more.wait()
            finally:
                timeout.cancel()

    def _take(self) -> list[Delivery]:
        taken, reached = list(self._buffer), dict(self._after_buffer)
        for partition, start in self._after_buffer.items():
            if start < (end := self._ends[partition]):
                stored = self._log.read(partition, start, end)
                reached[partition] = stored[-1].offset + 1 if stored else end
                self._ends[partition] = max(end, reached[partition])
                taken += stored
        self.positions |= reached
        self._buffer, self._buffered_bytes, self._after_buffer = [], 0, reached
        return taken

    async def report(self, positions: Positions, note: str = "") -> None:
        """This bus has no consumer groups."""
