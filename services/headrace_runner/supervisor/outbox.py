"""Publishes a runner's heartbeats, and its other messages in order, retrying until they arrive.

A report is the events since the last one, and then a status that frees the slots of the attempts
that have ended, and claims the next.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import Protocol

from structlog.typing import FilteringBoundLogger

from headrace_events.installation.installation import Installation
from headrace_events.messages.attempts import RunnerStatus
from headrace_events.messages.base import Message
from headrace_events.messages.public import TaskLog
from headrace_events.system.aio import monotonic, retrying, run_together
from headrace_model.errors import Unreachable
from headrace_runner.supervisor.assignments import Assignment
from headrace_runner.supervisor.report_batching import ReportBatch

_LOGS_PER_PUBLISH = 32
_BEATS_UNTIL_CUT_OFF = 3


class Reporter(Protocol):
    """What the outbox asks and tells. `ended` are assignments whose ends are being reported."""

    def claim(self, ended: Collection[Assignment]) -> list[Assignment]: ...
    def status(self, ended: Collection[Assignment]) -> RunnerStatus: ...
    def on_status_stored(self, status: RunnerStatus, offset: int) -> None: ...
    def on_claim_failed(self, claimed: Collection[Assignment]) -> None: ...
    async def on_reported(
        self, ended: Sequence[Assignment], claimed: Sequence[Assignment], offset: int
    ) -> None: ...


class Outbox:
    def __init__(
        self,
        installation: Installation,
        beat_seconds: float,
        reporter: Reporter,
        log: FilteringBoundLogger,
    ) -> None:
        self._installation = installation
        self._beat_seconds = beat_seconds
        self._reporter = reporter
        self._log = log
        self._batch = ReportBatch()
        self._ended: list[Assignment] = []
        self._logs: list[TaskLog] = []
        self._should_send = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._due = math.inf
        self._can_deliver = asyncio.Event()
        self._can_deliver.set()
        self._wants_beat = asyncio.Event()
        self._last_beat, self._is_draining = 0, False
        self._beat_sent = monotonic()
        self.announced = asyncio.Event()

    def send(self, message: Message, ended: Assignment | None = None) -> None:
        """`ended` is the assignment whose attempt this message ends."""
        if ended:
            self._ended.append(ended)
        if isinstance(message, TaskLog):
            self._logs.append(message)
            self.report_now()
        elif seconds := self._batch.add(message):
            self._send_within(seconds)
        else:
            self.report_now()

    def report_now(self) -> None:
        self._should_send.set()

    def _send_within(self, seconds: float) -> None:
        if (due := monotonic() + seconds) < self._due:
            if self._timer:
                self._timer.cancel()
            self._due = due
            self._timer = asyncio.get_running_loop().call_at(due, self._should_send.set)

    def beat_now(self) -> None:
        self._wants_beat.set()

    async def run(self) -> None:
        """Returns after saying that the runner is draining and holds nothing."""
        # Two loops, so that a slow delivery does not cost the lease.
        await run_together(self._keep_beating(), self._keep_delivering())

    async def _keep_beating(self) -> None:
        while True:
            self._wants_beat.clear()
            await self._can_deliver.wait()
            status = await retrying(self._beat, self._log)
            self.announced.set()
            if status.draining and not status.attempts and status.shared == ():
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(self._beat_seconds):
                    await self._wants_beat.wait()

    async def _beat(self) -> RunnerStatus:
        status = self._reporter.status(())
        self._last_beat, self._is_draining = status.beat, status.draining
        [offset] = await self._installation.publish(status)
        self._reporter.on_status_stored(status, offset)
        self._beat_sent = monotonic()
        return status

    async def _keep_delivering(self) -> None:
        while True:
            await self._should_send.wait()
            self._should_send.clear()
            if self._timer:
                self._timer.cancel()
            events, ended, logs = self._batch.events, self._ended, self._logs
            self._batch, self._ended, self._logs = ReportBatch(), [], []
            self._timer, self._due = None, math.inf
            # Logs go ahead of the ends of their attempts, so a finished run's log is whole.
            for start in range(0, len(logs), _LOGS_PER_PUBLISH):
                some = logs[start : start + _LOGS_PER_PUBLISH]
                await self._deliver(partial(self._installation.publish, *some))
            await self._deliver(partial(self._report, events, ended))

    async def _deliver(self, publish: Callable[[], Awaitable[object]]) -> None:
        """A runner that can report nothing for a lease stops beating, so that others take over."""
        lease = self._installation.settings.lease.total_seconds()
        timer = asyncio.get_running_loop().call_later(lease, self._can_deliver.clear)
        await retrying(publish, self._log)
        timer.cancel()
        self._can_deliver.set()

    async def _report(self, events: Sequence[Message], ended: Sequence[Assignment]) -> None:
        records, bus = self._installation.records(events), self._installation.bus
        if not (claimed := self._reporter.claim(ended)) and not ended:
            if records:
                await bus.publish(records)
            return
        # A slot is given back only once the end is on the bus. The other way round, a crash in
        # between would leave an attempt that is never reported.
        status = self._reporter.status(ended)
        try:
            offset = await bus.publish_in_stages(records, *self._installation.records([status]))
        except Unreachable:
            self._reporter.on_claim_failed(claimed)
            raise
        self._reporter.on_status_stored(status, offset)
        await self._reporter.on_reported(ended, claimed, offset)
        # A heartbeat that was made meanwhile still lists them, and would win over this one.
        if self._is_draining or self._last_beat > status.beat:
            self.beat_now()

    @property
    def is_cut_off(self) -> bool:
        return monotonic() - self._beat_sent > _BEATS_UNTIL_CUT_OFF * self._beat_seconds
