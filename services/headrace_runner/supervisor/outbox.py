"""Publishes a runner's heartbeats, and its other messages in order, retrying until they arrive."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from functools import partial

from structlog.typing import FilteringBoundLogger

from headrace_events.installation.installation import Installation
from headrace_events.messages.attempts import AttemptEnded, RunnerStatus
from headrace_events.messages.base import Message
from headrace_events.messages.public import TaskLog
from headrace_events.system.aio import monotonic, retrying, run_together
from headrace_runner.supervisor.report_batching import ReportBatch

_LOGS_PER_PUBLISH = 32
_BEATS_UNTIL_CUT_OFF = 3


class Outbox:
    def __init__(
        self,
        installation: Installation,
        beat_seconds: float,
        status: Callable[[Collection[str]], RunnerStatus],
        on_reported: Callable[[str], None],
        on_beat: Callable[[RunnerStatus], None],
        is_being_refilled: Callable[[], bool],
        log: FilteringBoundLogger,
    ) -> None:
        """`status` is given the attempts to leave out, whose ends are published just before it."""
        self._installation = installation
        self._beat_seconds = beat_seconds
        self._status = status
        self._on_reported = on_reported
        self._on_beat = on_beat
        self._log = log
        self._events: list[Message] = []
        self._logs: list[TaskLog] = []
        self._should_send = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._due = math.inf
        self._batch = ReportBatch(is_being_refilled)
        self._can_deliver = asyncio.Event()
        self._can_deliver.set()
        self._wants_beat = asyncio.Event()
        self._last_beat, self._is_draining = 0, False
        self._beat_sent = monotonic()
        self._missed_beats = False
        self.announced = asyncio.Event()

    def send(self, message: Message) -> None:
        if isinstance(message, TaskLog):
            self._logs.append(message)
        else:
            self._events.append(message)
        if seconds := self._batch.delay_for(message):
            self._send_within(seconds)
        else:
            self._should_send.set()

    def _send_within(self, seconds: float) -> None:
        if (due := monotonic() + seconds) < self._due:
            if self._timer:
                self._timer.cancel()
            self._due = due
            self._timer = asyncio.get_running_loop().call_at(due, self._should_send.set)

    def beat_now(self) -> None:
        self._wants_beat.set()

    def take_was_cut_off(self) -> bool:
        """Whether heartbeats have been missed since this was last asked."""
        was_cut_off, self._missed_beats = self._missed_beats or self.is_cut_off, False
        return was_cut_off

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
            self._on_beat(status)
            if status.draining and not status.attempts:
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(self._beat_seconds):
                    await self._wants_beat.wait()

    async def _beat(self) -> RunnerStatus:
        status = self._status(())
        self._last_beat, self._is_draining = status.beat, status.draining
        await self._installation.publish(status)
        self._missed_beats |= self.is_cut_off
        self._beat_sent = monotonic()
        return status

    async def _keep_delivering(self) -> None:
        while True:
            await self._should_send.wait()
            self._should_send.clear()
            if self._timer:
                self._timer.cancel()
            events, logs = self._events, self._logs
            self._events, self._logs, self._timer, self._due = [], [], None, math.inf
            self._batch.close()
            # Logs go ahead of the ends of their attempts, so a finished run's log is whole.
            for start in range(0, len(logs), _LOGS_PER_PUBLISH):
                some = logs[start : start + _LOGS_PER_PUBLISH]
                await self._deliver(partial(self._installation.publish, *some))
            if events:
                await self._deliver(partial(self._report, events))

    async def _deliver(self, publish: Callable[[], Awaitable[object]]) -> None:
        """A runner that can report nothing for a lease stops beating, so that others take over."""
        lease = self._installation.settings.lease.total_seconds()
        timer = asyncio.get_running_loop().call_later(lease, self._can_deliver.clear)
        await retrying(publish, self._log)
        timer.cancel()
        self._can_deliver.set()

    async def _report(self, events: Sequence[Message]) -> None:
        record, bus = self._installation.record, self._installation.bus
        records = [record(event) for event in events]
        if not (ended := [each.attempt.id for each in events if isinstance(each, AttemptEnded)]):
            await bus.publish(records)
            return
        # A slot is given back only once the end is on the bus. The other way round, a crash in
        # between would leave an attempt that is never reported.
        status = self._status(ended)
        await bus.publish_in_stages(records, [record(status)])
        for attempt_id in ended:
            self._on_reported(attempt_id)
        # A heartbeat that was made meanwhile still lists them, and would win over this one.
        if self._is_draining or self._last_beat > status.beat:
            self.beat_now()

    @property
    def is_cut_off(self) -> bool:
        return monotonic() - self._beat_sent > _BEATS_UNTIL_CUT_OFF * self._beat_seconds
