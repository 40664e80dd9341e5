"""The deferred attempts, which the heartbeat lists so that the dispatcher frees their slots."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from itertools import count

from msgspec.structs import replace

from headrace_events.messages.attempts import Deferral, Outcome
from headrace_events.system.aio import monotonic
from headrace_runner.protocol import Finished

MAX_DEFERRALS = 1000  # so that a heartbeat fits in one record. Any more keep their slots
DRAIN_GRACE_SECONDS = 300  # for a deferral that cannot move to another runner


@dataclass
class ActiveDeferral:
    can_move: bool
    deadline: asyncio.Timeout
    has_slot: asyncio.Event = field(default_factory=asyncio.Event)
    is_withdrawn: bool = False


class Deferrals:
    def __init__(self, on_listed: Callable[[], None]) -> None:
        self.listed: dict[str, Deferral] = {}
        self._on_listed = on_listed
        self._active: dict[str, ActiveDeferral] = {}
        self._numbers = count(1)
        self._drained_at: float | None = None

    async def defer(
        self,
        attempt_id: str,
        wait: Callable[[ActiveDeferral], Awaitable[Finished]],
        *,
        can_move: bool,
    ) -> Finished:
        """If the result has a checkpoint, the attempt has woken and has a slot again."""
        try:
            async with asyncio.timeout(None) as deadline:
                self._active[attempt_id] = deferral = ActiveDeferral(can_move, deadline)
                self._set_deadline(deferral)
                if len(self.listed) < MAX_DEFERRALS:
                    self._list(Deferral(attempt_id, next(self._numbers)))
                finished = await wait(deferral)
                if finished.checkpoint and attempt_id in self.listed:
                    self._list(replace(self.listed[attempt_id], has_woken=True))
                    await deferral.has_slot.wait()
                return finished
        except TimeoutError:
            # The planner knows whether it can move, and then spends no attempt on this.
            fate = "moves to another" if can_move else "cannot move to another"
            return Finished(Outcome.LOST, error=f"The runner is stopping, and the wait {fate}.")
        finally:
            del self._active[attempt_id]
            self.listed.pop(attempt_id, None)

    def give_slot(self, attempt_id: str) -> None:
        if deferral := self._active.get(attempt_id):
            self.listed.pop(attempt_id, None)  # at once, or a reservation could take the slot
            deferral.has_slot.set()

    def note_withdrawn(self, attempt_id: str) -> None:
        if deferral := self._active.get(attempt_id):
            deferral.is_withdrawn = True

    def drain(self) -> None:
        if self._drained_at is None:
            self._drained_at = monotonic()
            for deferral in self._active.values():
                self._set_deadline(deferral)

    def _set_deadline(self, deferral: ActiveDeferral) -> None:
        # A withdrawn attempt is given time to cancel what it was waiting for.
        if self._drained_at is not None and not deferral.is_withdrawn:
            grace = 0 if deferral.can_move else DRAIN_GRACE_SECONDS
            deferral.deadline.reschedule(self._drained_at + grace)

    def _list(self, entry: Deferral) -> None:
        self.listed[entry.attempt_id] = entry
        self._on_listed()
