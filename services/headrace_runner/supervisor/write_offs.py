"""Finds out whether the dispatcher had given up on this runner before it made a claim.

Claims and write-offs share one partition. The dispatcher gives an attempt to another runner only
if the write-off comes before the claim, so the runner begins it only if none does.
"""

from headrace_events import topics
from headrace_events.bus.interface import Bus
from headrace_events.messages.attempts import RunnerWrittenOff
from headrace_events.records import Partition

_STATUSES = Partition(topics.RUNNERS.name, 0)


class WriteOffs:
    def __init__(self, bus: Bus, runner: str) -> None:
        self._bus = bus
        self._key = RunnerWrittenOff(runner, 0).record_key.encode()
        self._own = range(0)  # offsets that hold nothing but this runner's statuses

    def note_status(self, offset: int) -> None:
        self._own = range(self._own.start if offset == self._own.stop else offset, offset + 1)

    async def may_precede(self, claim: int, since: int) -> bool:
        """Whether there may be one between these offsets. One that is not committed counts."""
        if since > claim:  # the log has lost records
            return True
        if since in self._own and claim in self._own:
            return False
        found = await self._bus.stored(_STATUSES, since, claim + 1)
        if not found or found[-1].offset != claim or any(it.key == self._key for it in found):
            return True
        # The first offsets may have held only the ends of transactions, or have been trimmed.
        return found[0].offset > since and (await self._bus.starts([_STATUSES]))[_STATUSES] > since
