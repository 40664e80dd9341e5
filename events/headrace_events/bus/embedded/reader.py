"""Reads the log. What this process wrote is handed over in memory, and the rest is queried."""

import asyncio
from collections.abc import Sequence

from headrace_events.bus.embedded.log import Log
from headrace_events.bus.interface import Reader
from headrace_events.records import Delivery, Partition, Positions
from headrace_model.limits import MIB

# Covers a writer that dies between its commit and its ring.
_LOOK_ANYWAY_SECONDS = 1
_RECORDS_AT_HAND = 500
_BYTES_AT_HAND = MIB


class EmbeddedReader(Reader):
    def __init__(self, log: Log, start: Positions) -> None:
        self.positions = dict(start)
        self._log = log
        self._loop = asyncio.get_running_loop()
        self._news = asyncio.Event()
        self._ends = dict(start)  # as far as is known
        self._look_at = 0.0
        self._at_hand: list[Delivery] = []
        self._bytes_at_hand = 0
        self._after_those = dict(start)

    def learn_ends(self, ends: Positions) -> None:
        for partition, known in self._ends.items():
            if ends[partition] > known:
                self._ends[partition] = ends[partition]
                self._news.set()

    def offer(self, partition: Partition, committed: Sequence[Delivery], size: int) -> None:
        """They are kept if they are the next to be read, and there is room."""
        if partition not in self._ends:
            return
        end = committed[-1].offset + 1
        if (
            committed[0].offset == self._after_those[partition]
            and len(self._at_hand) + len(committed) <= _RECORDS_AT_HAND
            and self._bytes_at_hand + size <= _BYTES_AT_HAND
        ):
            self._at_hand += committed
            self._bytes_at_hand += size
            self._after_those[partition] = end
        self._ends[partition] = max(self._ends[partition], end)
        self._news.set()

    async def read(self, seconds: float) -> list[Delivery]:
        deadline = self._loop.time() + seconds
        await asyncio.sleep(0)  # a reader with a long backlog must not starve its neighbours
        while True:
            if (now := self._loop.time()) >= self._look_at:
                self.learn_ends(self._log.ends(self._ends))
                self._look_at = now + _LOOK_ANYWAY_SECONDS
            if self.positions != self._ends or now >= deadline:
                return self._take()
            self._news.clear()
            alarm = self._loop.call_later(min(deadline, self._look_at) - now, self._news.set)
            try:
                await self._news.wait()
            finally:
                alarm.cancel()

    def _take(self) -> list[Delivery]:
        taken, reached = list(self._at_hand), dict(self._after_those)
        for partition, start in self._after_those.items():
            if start < (end := self._ends[partition]):
                stored = self._log.read(partition, start, end)
                reached[partition] = stored[-1].offset + 1 if stored else end
                self._ends[partition] = max(end, reached[partition])
                taken += stored
        self.positions |= reached
        self._at_hand, self._bytes_at_hand, self._after_those = [], 0, reached
        return taken

    async def report(self, positions: Positions) -> None:
        """There are no lag tools to tell."""
