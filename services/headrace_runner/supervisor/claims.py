"""Claims reservations and successors in reports, and begins those whose claims stand."""

import asyncio
from collections.abc import Callable, Collection, Sequence

from structlog.typing import FilteringBoundLogger

from headrace_events.installation.installation import Installation
from headrace_events.messages.attempts import RunnerStatus, SuccessorReturned
from headrace_events.system.aio import monotonic
from headrace_model.errors import Unreachable
from headrace_runner.supervisor.assignments import Assignment, Assignments
from headrace_runner.supervisor.deferrals import Deferrals
from headrace_runner.supervisor.outbox import Outbox
from headrace_runner.supervisor.statuses import Statuses
from headrace_runner.supervisor.write_offs import WriteOffs

_PAUSE_AFTER_FAILED_CHECK = 0.5


class Claims:
    """The outbox's Reporter."""

    def __init__(
        self,
        installation: Installation,
        held: Assignments,
        deferrals: Deferrals,
        statuses: Statuses,
        begin: Callable[[Assignment], None],
        log: FilteringBoundLogger,
    ) -> None:
        self.outbox = Outbox(installation, statuses.beat_seconds, self, log)
        self.busy_at = 0.0  # when an assignment was last over
        self._held = held
        self._deferrals = deferrals
        self._statuses = statuses
        self._begin = begin
        self._log = log
        self._write_offs = WriteOffs(installation.bus, statuses.runner)
        self._lapse_timer: asyncio.TimerHandle | None = None

    def use_reservations(self) -> None:
        """Have those claimed that can be, and return those that have waited too long."""
        freed = len(self._deferrals.listed)
        if self._held.can_claim(freed):
            self.outbox.report_now()
        if not self._lapse_timer and (due := self._held.lapse(freed, monotonic())):
            self._lapse_timer = asyncio.get_running_loop().call_at(due, self._on_lapse_timer)
        if self._held.returned:
            self.outbox.beat_now()

    def _on_lapse_timer(self) -> None:
        self._lapse_timer = None
        self.use_reservations()

    def claim(self, ended: Collection[Assignment]) -> list[Assignment]:
        over = sum(not (each.is_going_on or each.ready.is_shared) for each in ended)
        return self._held.claim(len(self._deferrals.listed) + over, monotonic())

    def status(self, ended: Collection[Assignment]) -> RunnerStatus:
        return self._statuses.make({each for each in ended if not each.is_going_on})

    def on_claim_failed(self, claimed: Collection[Assignment]) -> None:
        """Let other runners have them, as this one may not get through for a long time."""
        self._held.give_back(claimed)
        self.use_reservations()

    def on_status_stored(self, status: RunnerStatus, offset: int) -> None:
        self._write_offs.note_status(offset)
        self._statuses.on_stored(status)

    async def on_reported(
        self, ended: Sequence[Assignment], claimed: Sequence[Assignment], offset: int
    ) -> None:
        if over := [each for each in ended if not each.is_going_on]:
            self._held.release(over)
            self.busy_at = monotonic()
        if claimed := [*(each for each in ended if each.is_going_on), *claimed]:
            is_void = await self._may_be_void(offset, min(each.assigned.since for each in claimed))
            for each in claimed:
                each.is_going_on = False
                if is_void or each.stopped_as or each.is_stale(monotonic()):
                    self._give_back(each)
                else:
                    self._begin(each)
        self.use_reservations()

    def on_loaded(self, held: Assignment) -> None:
        if held.assigned.sequence in self._held.loading:
            self._held.loading.remove(held.assigned.sequence)
            self.outbox.beat_now()

    async def _may_be_void(self, claim: int, since: int) -> bool:
        try:
            return await self._write_offs.may_precede(claim, since)
        except Unreachable as error:
            self._log.warning("returning work, as its claim cannot be checked", error=str(error))
            await asyncio.sleep(_PAUSE_AFTER_FAILED_CHECK)
            return True

    def _give_back(self, held: Assignment) -> None:
        if held.is_at_successor:
            self.outbox.send(SuccessorReturned(held.assigned.ready.attempt), held)
        else:
            self._held.give_back([held])
