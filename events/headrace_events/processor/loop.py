"""Drives one partition: take what has arrived, decide, and commit in one transaction."""

import asyncio
import math
from collections import deque
from collections.abc import Awaitable
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any

from structlog.typing import FilteringBoundLogger

from headrace_events import topics
from headrace_events.bus.interface import Owner, Reader
from headrace_events.installation.installation import Installation
from headrace_events.messages.public import DeadLetter
from headrace_events.positions import CHECKPOINT_KEY, Checkpoint
from headrace_events.processor.handler import Handler, RegistryUnreachable
from headrace_events.processor.inputs import LARGE_BATCH, Inputs
from headrace_events.processor.progress import Progress
from headrace_events.processor.service import Service
from headrace_events.processor.state_machine import StateMachine
from headrace_events.records import Positions
from headrace_events.system.aio import monotonic
from headrace_model.errors import NewerFormat, Unreachable

TRIM_SECONDS = 60
# No task waits for changes of state alone, or for tasks' statuses: they may share a later commit.
_COMMIT_DELAY_SECONDS = 0.05


class Processor:
    def __init__(
        self,
        installation: Installation,
        service: Service,
        number: int,
        owner: Owner,
        reader: Reader,
        checkpoint: Checkpoint,
        log: FilteringBoundLogger,
    ) -> None:
        self.installation = installation
        self.log = log
        self.machine = StateMachine(
            lambda step: service.make_core(step, number),
            service.timer_events,
            owner.state,
            installation.encode,
            installation.read_clock(),
        )
        self.state = owner.state
        self.has_committed = asyncio.Event()  # only the background task itself clears it
        self.has_caught_up = asyncio.Event()  # with the broadcast topic as of the start
        self.is_ready = asyncio.Event() if service.background_task else self.has_caught_up
        self.inputs = Inputs(installation.bus, reader, service, self.machine)
        self.progress = Progress(checkpoint)
        self.committed = dict(reader.positions)
        self._service = service
        self._owner = owner
        self._handler = Handler(installation, service, self.machine, tuple(reader.positions), log)
        self._reader = reader
        self._committed_at = monotonic()
        self._commit_by: float | None = None  # while a commit is delayed
        self._handed_over: deque[tuple[Any, asyncio.Future[str | None]]] = deque()
        self._to_answer: list[tuple[asyncio.Future[str | None], str | None]] = []
        self._commit_signal = asyncio.Event()

    @property
    def positions(self) -> Positions:
        """How far each input has been handled."""
        return dict(self.inputs.handled)

    def now(self) -> datetime:
        return self._handler.now()

    async def next_commit(self) -> None:
        await self._commit_signal.wait()

    async def hand_over(self, event: Any) -> str | None:
        """Have the core handle an event that is not on the bus, and wait for the commit.

        Gives the reason if the step failed, in which case it changed nothing.
        """
        answer = asyncio.Future[str | None]()
        self._handed_over.append((event, answer))
        self.inputs.stop_waiting()
        return await answer

    async def run(self) -> None:
        inputs = self.inputs
        await self._follow_clock()
        await inputs.catch_up_with_broadcast()
        broadcast = {p: at for p, at in self._reader.positions.items() if p == inputs.broadcast}
        while True:
            if not self.has_caught_up.is_set() and inputs.has_handled(broadcast):
                self.has_caught_up.set()
            await inputs.take(self.now(), self._longest_wait)
            await self._follow_clock()
            try:
                await self._handle_input()
            except (NewerFormat, RegistryUnreachable):
                await self._commit()
                raise
            await self._fire_timers()
            await self._handle_handed_over()
            if not self._can_delay_commit():
                await self._commit()

    def _longest_wait(self) -> float:
        if self._handed_over:
            return 0
        return math.inf if self._commit_by is None else self._commit_by - monotonic()

    async def _follow_clock(self) -> None:
        if await self._handler.follow_clock():
            self.inputs.note_clock_jump()

    async def _handle_input(self) -> None:
        backlog = self.inputs.backlog
        while backlog:
            partition = (delivery := backlog[0]).partition
            is_ignored = self.machine.core.ignores(partition.topic, delivery.key)
            if not is_ignored and self.progress.is_new(delivery):
                if self.machine.is_full(self._service.batch_entries):
                    break
                rewound_at = self.progress.positions[partition].rewound_at
                if not await self._handler.handle_record(delivery, rewound_at):
                    break
            self.inputs.handled[partition] = delivery.offset + 1
            self.progress.note_handled(backlog.popleft())
        self.inputs.note_progress()

    async def _handle_handed_over(self) -> None:
        # Even a full transaction takes one, as with timers.
        while self._handed_over:
            event, answer = self._handed_over.popleft()
            if not answer.cancelled():
                handle = partial(self.machine.core.handle, event=event)
                self._to_answer.append((answer, await self._handler.try_step(handle, None)))
            if self.machine.is_full(self._service.batch_entries):
                return

    async def _fire_timers(self) -> None:
        # Even a full transaction takes one, so that a flood of input cannot starve timers.
        for _ in range(self._service.batch_entries // 2):
            first = self.machine.timers.first()
            if not first or first[1].due > self.inputs.caught_up_to:
                return
            name, timer = first
            await self._handler.handle(timer.event, None, None, timer=name)
            if self.machine.is_full(self._service.batch_entries):
                return

    def _can_delay_commit(self) -> bool:
        pending = self.machine.pending
        can_wait = bool(pending.changes) and all(
            each.partition.topic == topics.TASK_STATUS.name for each in pending.encoded
        )
        if not can_wait or self._service.background_task or self.machine.is_full(LARGE_BATCH):
            return False  # a background task acts only on what is committed
        self._commit_by = self._commit_by or monotonic() + _COMMIT_DELAY_SECONDS
        return monotonic() < self._commit_by

    async def _commit(self) -> None:
        pending, self._commit_by = self.machine.pending, None
        # Input that changed nothing, such as a heartbeat, can be read again at no harm.
        is_overdue = monotonic() - self._committed_at > TRIM_SECONDS / 2
        if (
            pending.encoded
            or pending.changes
            or (is_overdue and self.inputs.handled != self.committed)
        ):
            self.machine.store_clock_if_old()
            positions = self.positions
            checkpoint = self.progress.next_checkpoint(positions, self.installation.now())
            pending.changes[CHECKPOINT_KEY] = checkpoint.encode()
            await _finish_commit(self._owner.commit(pending.records(), pending.changes))
            self.committed, self._committed_at = positions, monotonic()
            self.progress.committed = checkpoint
            self.has_committed.set()
            self._commit_signal.set()
            self._commit_signal.clear()
        for message in pending.messages:
            if isinstance(message, DeadLetter):
                self.log.warning("dead letter", topic=message.source_topic, reason=message.reason)
            self._service.log_message(self.log, message)
        self.machine.committed()
        while self._to_answer:
            answer, reason = self._to_answer.pop()
            if not answer.cancelled():
                answer.set_result(reason)


async def _finish_commit(commit: Awaitable[None]) -> None:
    """Finish a commit even when told to stop: one left open holds up every reader."""
    committing = asyncio.ensure_future(commit)
    try:
        await asyncio.shield(committing)
    except asyncio.CancelledError:
        with suppress(TimeoutError, Unreachable):
            await asyncio.wait_for(committing, timeout=2)
        raise
