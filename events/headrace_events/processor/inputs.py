"""Waits for a partition's input, and knows up to what time it has all been handled."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from headrace_events.bus.interface import Bus, Reader
from headrace_events.processor.service import Service
from headrace_events.processor.state_machine import StateMachine
from headrace_events.processor.step import SOON
from headrace_events.records import Delivery, Partition, Positions
from headrace_events.system.aio import monotonic

_IDLE_SECONDS = 5
LARGE_BATCH = 200
# Even input that the core ignores needs a look at the broadcast topic first, which on Kafka is a
# request. So it waits this long for other input, and does not delay a run that is starting.
_IGNORED_INPUT_SECONDS = 0.1


class _Watermark(NamedTuple):
    """Once the inputs are handled up to `ends`, nothing from before `moment` is outstanding."""

    moment: datetime
    ends: Positions


class Inputs:
    def __init__(self, bus: Bus, reader: Reader, service: Service, machine: StateMachine) -> None:
        self.broadcast = Partition(service.broadcast.name, 0) if service.broadcast else None
        self.backlog: deque[Delivery] = deque()  # read, and not yet handled
        self.handled = dict(reader.positions)
        self.caught_up_to = SOON  # timers that are due by then may fire
        self._bus = bus
        self._reader = reader
        self._service = service
        self._machine = machine
        self._watermark: _Watermark | None = None
        self._waiting: asyncio.Timeout | None = None

    def has_handled(self, ends: Positions) -> bool:
        return all(self.handled[partition] >= end for partition, end in ends.items())

    def note_progress(self) -> None:
        """Call it after handling some of the backlog."""
        if not self.backlog:
            self.handled = dict(self._reader.positions)
        if (watermark := self._watermark) and self.has_handled(watermark.ends):
            self.caught_up_to, self._watermark = watermark.moment, None

    def note_clock_jump(self) -> None:
        self.caught_up_to, self._watermark = SOON, None

    def stop_waiting(self) -> None:
        """For a service with a background task. A read that is cancelled has taken nothing."""
        if self._waiting and not self._waiting.expired():
            self._waiting.reschedule(0)

    async def take(self, now: datetime, longest_wait: Callable[[], float]) -> None:
        """Fill an empty backlog. It waits no longer than until the next timer needs attention."""
        first = self._machine.timers.first()
        if first and not self._watermark and self.caught_up_to < first[1].due <= now:
            self._watermark = _Watermark(now, await self._bus.ends(self.handled))
        if self.backlog:
            return
        seconds = max(min(self._seconds_to_wait(now), longest_wait()), 0)
        until = monotonic() + seconds
        self.backlog += (batch := await self._read(seconds))
        until = min(until, monotonic() + _IGNORED_INPUT_SECONDS)
        while self._can_wait(batch) and (seconds := min(until - monotonic(), longest_wait())) > 0:
            self.backlog += (batch := await self._read(seconds))
        if any(each.partition != self.broadcast for each in self.backlog):
            if self._service.linger_seconds and len(self.backlog) < LARGE_BATCH:
                await asyncio.sleep(self._service.linger_seconds)
                self.backlog += await self._reader.read(0)
            await self.catch_up_with_broadcast()

    async def catch_up_with_broadcast(self) -> None:
        if self.broadcast:
            ends = await self._bus.ends([self.broadcast])
            async for batch in self._reader.until(ends):
                self.backlog += batch
            self.backlog = deque(
                sorted(self.backlog, key=lambda it: it.partition != self.broadcast)
            )

    def _can_wait(self, batch: list[Delivery]) -> bool:
        if not batch or self._service.linger_seconds or len(self.backlog) >= LARGE_BATCH:
            return False
        return all(self._machine.core.ignores(each.partition.topic, each.key) for each in batch)

    async def _read(self, seconds: float) -> list[Delivery]:
        if not seconds or not self._service.background_task:
            return await self._reader.read(seconds)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as self._waiting:
                    return await self._reader.read(seconds)
            return []
        finally:
            self._waiting = None

    def _seconds_to_wait(self, now: datetime) -> float:
        """How long to wait for input before something else needs doing."""
        first = self._machine.timers.first()
        if first and first[1].due <= self.caught_up_to:
            return 0
        if self._watermark:
            waited = (now - self._watermark.moment).total_seconds()
            return 0 if self._reader.reached(self._watermark.ends) else min(0.001 + waited / 2, 0.1)
        return min((first[1].due - now).total_seconds(), _IDLE_SECONDS) if first else _IDLE_SECONDS
