"""Reports a partition's positions for lag monitoring, and trims what it has consumed."""

import asyncio

from headrace_events import topics
from headrace_events.bus.checked_reader import holds
from headrace_events.bus.interface import LogChanged, Reader
from headrace_events.positions import Version
from headrace_events.processor import loop
from headrace_events.processor.loop import Processor
from headrace_events.records import Positions
from headrace_events.system.aio import monotonic
from headrace_model.errors import Unreachable

_REPORT_SECONDS = 5


class Housekeeping:
    """None of it is urgent, so it runs beside the processor."""

    def __init__(self, processor: Processor, reader: Reader) -> None:
        self._processor = processor
        self._reader = reader
        self._reported: tuple[Positions, Version] | None = None

    async def run(self) -> None:
        trimmed: Positions = {}
        trim_at = monotonic() + loop.TRIM_SECONDS
        while True:
            committed = self._processor.committed.items()
            consumed = {p: at for p, at in committed if p.topic in topics.INTERNAL}
            consumed |= self._processor.machine.core.consumed_by_others()
            try:
                await self.report()
                if consumed != trimmed and monotonic() >= trim_at:
                    await self._trim(consumed)
                    trimmed, trim_at = consumed, monotonic() + loop.TRIM_SECONDS
            except Unreachable as error:
                self._processor.log.warning("housekeeping put off", error=str(error))
            await asyncio.sleep(_REPORT_SECONDS)

    async def report(self) -> None:
        """The note is how a later owner can tell that the changelog has lost commits."""
        processor = self._processor
        own = {p: at for p, at in processor.positions.items() if p != processor.inputs.broadcast}
        if (own, version := processor.progress.committed.version) != self._reported:
            await self._reader.report(own, version.as_note(processor.installation.id))
            self._reported = own, version

    async def _trim(self, consumed: Positions) -> None:
        """Unless a log has changed and the reader has yet to notice, as new records would go."""
        bus = self._processor.installation.bus
        for partition, position in self._processor.progress.committed.inputs:
            mark = position.last_mark if partition in consumed else None
            if mark and not await holds(bus, partition, mark):
                raise LogChanged(partition)
        await bus.trim(consumed)
