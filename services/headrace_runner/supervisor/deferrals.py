"""The attempts that have given up their slots to wait, as the runner's heartbeat lists them."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from itertools import count

from msgspec.structs import replace

from headrace_events.messages.attempts import Deferral, Outcome
from headrace_events.system.aio import monotonic
from headrace_runner.protocol import Finished

MOST_WAITS = 1000  # so that a heartbeat fits in one record. Any more keep their slots
DRAIN_GRACE_SECONDS = 300  # for a wait that no other runner can take up


@dataclass
class Stay:
    can_move: bool
    deadline: asyncio.Timeout
    has_slot: asyncio.Event = field(default_factory=asyncio.Event)
    is_withdrawn: bool = False


class Waits:
    def __init__(self, beat_now: Callable[[], None]) -> None:
        self.listed: dict[str, Deferral] = {}
        self._beat_now = beat_now
        self._stays: dict[str, Stay] = {}
        self._numbers = count(1)
        self._drained_at: float | None = None

    async def sit_out(
        self, attempt_id: str, wait: Callable[[Stay], Awaitable[Finished]], *, can_move: bool
    ) -> Finished:
        """If what it gives has a checkpoint, the attempt has a slot again and can go on."""
        try:
            async with asyncio.timeout(None) as deadline:
                self._stays[attempt_id] = stay = Stay(can_move, deadline)
                self._set_deadline(stay)
                if len(self.listed) < MOST_WAITS:
                    self._list(Deferral(attempt_id, next(self._numbers)))
                finished = await wait(stay)
                if finished.checkpoint and attempt_id in self.listed:
                    self._list(replace(self.listed[attempt_id], has_woken=True))
                    await stay.has_slot.wait()
                return finished
        except TimeoutError:
            # The planner knows whether the wait can move, and then spends no attempt on this.
            fate = "moves to another" if can_move else "cannot move to another"
            return Finished(Outcome.LOST, error=f"The runner is stopping, and the wait {fate}.")
        finally:
            del self._stays[attempt_id]
            self.listed.pop(attempt_id, None)

    def give_slot(self, attempt_id: str) -> None:
        if stay := self._stays.get(attempt_id):
            stay.has_slot.set()

    def note_withdrawn(self, attempt_id: str) -> None:
        if stay := self._stays.get(attempt_id):
            stay.is_withdrawn = True

    def drain(self) -> None:
        if self._drained_at is None:
            self._drained_at = monotonic()
            for stay in self._stays.values():
                self._set_deadline(stay)

    def _set_deadline(self, stay: Stay) -> None:
        if self._drained_at is not None and not stay.is_withdrawn:  # that one is stopping its job
            grace = 0 if stay.can_move else DRAIN_GRACE_SECONDS
            stay.deadline.reschedule(self._drained_at + grace)

    def _list(self, wait: Deferral) -> None:
        self.listed[wait.attempt_id] = wait
        self._beat_now()
