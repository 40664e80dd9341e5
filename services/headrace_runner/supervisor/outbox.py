"""All that a runner publishes, kept in order until the bus has it, and its heartbeat."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from structlog.typing import FilteringBoundLogger

from headrace_events.installation import Installation
from headrace_events.messages.attempts import AttemptEnded, RunnerStatus
from headrace_events.messages.base import Message
from headrace_events.messages.public import TaskLog
from headrace_events.tasks import monotonic
from headrace_model.errors import Unreachable

Answer = TypeVar("Answer")

_RETRY_SECONDS = 0.5
_LOGS_PER_PUBLISH = 32
_BEATS_IN_A_GAP = 3


async def patiently(call: Callable[[], Awaitable[Answer]], log: FilteringBoundLogger) -> Answer:
    """An outage of the bus is not the task's fault, so it is waited out."""
    while True:
        try:
            return await call()
        except Unreachable as error:
            log.warning("waiting for the bus", error=str(error))
            await asyncio.sleep(_RETRY_SECONDS)


class Outbox:
    def __init__(
        self,
        installation: Installation,
        beat_seconds: float,
        status: Callable[[], RunnerStatus],
        on_reported: Callable[[str], None],
        log: FilteringBoundLogger,
    ) -> None:
        self._installation = installation
        self._beat_seconds = beat_seconds
        self._status = status
        self._on_reported = on_reported
        self._log = log
        self._events: list[Message] = []
        self._logs: list[TaskLog] = []
        self._news = asyncio.Event()
        self._beat_due = 0.0
        self._beat_sent = monotonic()
        self._missed_beats = False
        self._has_said_goodbye = False
        self.announced = asyncio.Event()

    def send(self, message: Message) -> None:
        if isinstance(message, TaskLog):
            self._logs.append(message)
        else:
            self._events.append(message)
        self._news.set()

    def beat_now(self) -> None:
        self._beat_due = 0
        self._news.set()

    def take_was_cut_off(self) -> bool:
        """Whether heartbeats have been missed since this was last asked."""
        was_cut_off, self._missed_beats = self._missed_beats or self._is_overdue(), False
        return was_cut_off

    async def run(self) -> None:
        """Returns after saying that the runner is draining and holds nothing."""
        while not self._has_said_goodbye:
            if not self._news.is_set():
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._beat_due - monotonic()):
                        await self._news.wait()
            self._news.clear()
            # Logs go ahead of the ends of their attempts, so a finished run's log is whole.
            events, self._events = self._events, []
            logs, self._logs = self._logs, []
            for start in range(0, len(logs), _LOGS_PER_PUBLISH):
                await self._publish(list(logs[start : start + _LOGS_PER_PUBLISH]))
            await self._publish(events)
            # A slot is given back only once the end is on the bus. The other way round, a crash
            # in between would leave an attempt that nobody answers for.
            for event in events:
                if isinstance(event, AttemptEnded):
                    self._on_reported(event.attempt.id)
                    self.beat_now()

    async def _publish(self, messages: list[Message]) -> None:
        status = None
        if monotonic() >= self._beat_due:
            self._beat_due = monotonic() + self._beat_seconds
            messages = [*messages, status := self._status()]
        if messages:
            await patiently(lambda: self._installation.publish(*messages), self._log)
        if status:
            self._missed_beats |= self._is_overdue()
            self._beat_sent = monotonic()
            self._has_said_goodbye = status.draining and not status.attempts
            self.announced.set()

    def _is_overdue(self) -> bool:
        return monotonic() - self._beat_sent > _BEATS_IN_A_GAP * self._beat_seconds
