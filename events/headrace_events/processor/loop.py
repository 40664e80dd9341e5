"""Drives one partition: take what has arrived, decide, and commit in one transaction."""

import asyncio
import socket
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

import msgspec
from structlog.typing import FilteringBoundLogger

from headrace_events import topics
from headrace_events.bus.checked_reader import holds
from headrace_events.bus.interface import LogChanged, Owner, Reader
from headrace_events.clock import Jump
from headrace_events.codec import encoding
from headrace_events.installation.installation import Installation
from headrace_events.messages.base import Message
from headrace_events.messages.operations import Request
from headrace_events.messages.public import CLOCK_JUMPED, Alert, AssetUpdate, DeadLetter
from headrace_events.positions import CHECKPOINT_KEY, Checkpoint, Mark, Version, mark_of
from headrace_events.processor.progress import Progress
from headrace_events.processor.state_machine import StateMachine
from headrace_events.processor.step import SOON, BlobsNeeded, Core, Origin, Step, Table
from headrace_events.records import Delivery, Partition, Positions
from headrace_events.system.aio import monotonic, wait_for_all
from headrace_events.topics import Topic
from headrace_model import limits
from headrace_model.errors import BadValue, NewerFormat, Unreachable
from headrace_model.names import derive_id

_IDLE_SECONDS = 5
_LARGE_BATCH = 200
_TRIM_SECONDS = 60
# No task waits for changes of state alone, or for tasks' statuses: they may share a later commit.
_COMMIT_DELAY_SECONDS = 0.05
# By topic, the mark of a batch in which a transaction ended, and how many members it had handled.
_PART_HANDLED = Table("part-handled", tuple[Mark, int])


@dataclass(frozen=True)
class Service:
    """The description of a stateful service, from which a Processor runs it."""

    name: str
    changelog: Topic
    inputs: Sequence[Topic]
    make_core: Callable[[Step, int], Core]  # given the number of its partition
    timer_events: Any
    # A topic that every partition reads whole, and to its end before any other input.
    broadcast: Topic | None = None
    # The most records and changes in one transaction. More is faster, and holds others up longer.
    batch_entries: int = 2000
    # For a service that nothing waits on: how long it lets input gather between batches.
    linger_seconds: float = 0
    writes_status: bool = False
    # Called with each committed message.
    log_message: Callable[[FilteringBoundLogger, Message], None] = lambda log, message: None
    # I/O that runs for as long as the partition is owned. It sets the processor's `is_ready`.
    background_task: Callable[["Processor"], Coroutine[Any, Any, None]] | None = None
    # Called, besides publishing the alert, when a partition stops as the bus is not what it was.
    on_stopped: Callable[[Installation, Alert, FilteringBoundLogger], Awaitable[None]] | None = None


class _Watermark(NamedTuple):
    """Once the inputs are handled up to `ends`, nothing from before `moment` is outstanding."""

    moment: datetime
    ends: Positions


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
        self._service = service
        self._broadcast = Partition(service.broadcast.name, 0) if service.broadcast else None
        self._owner = owner
        self._reader = reader
        self._progress = Progress(checkpoint)
        self._reported: tuple[Positions, Version] | None = None
        self._backlog: deque[Delivery] = deque()
        self._handled = dict(reader.positions)
        self._committed = dict(reader.positions)
        self._committed_at = monotonic()
        self._commit_by: float | None = None  # while a commit is delayed
        self._watermark: _Watermark | None = None
        self._caught_up_to = SOON
        self._handed_over: deque[tuple[Any, asyncio.Future[str | None]]] = deque()
        self._to_answer: list[tuple[asyncio.Future[str | None], str | None]] = []
        self._commit_signal = asyncio.Event()
        self._waiting_for_input: asyncio.Timeout | None = None

    @property
    def positions(self) -> Positions:
        """How far each input has been handled."""
        return dict(self._handled)

    async def next_commit(self) -> None:
        await self._commit_signal.wait()

    async def hand_over(self, event: Any) -> str | None:
        """Have the core handle an event that is not on the bus, and wait for the commit.

        Gives the reason if the step failed, in which case it changed nothing.
        """
        answer = asyncio.Future[str | None]()
        self._handed_over.append((event, answer))
        if self._waiting_for_input and not self._waiting_for_input.expired():
            self._waiting_for_input.reschedule(0)
        return await answer

    async def run(self) -> None:
        await self._follow_clock()
        await self._catch_up_with_broadcast()
        broadcast = {p: at for p, at in self._reader.positions.items() if p == self._broadcast}
        while True:
            if not self.has_caught_up.is_set() and self._has_handled(broadcast):
                self.has_caught_up.set()
            await self._take_input()
            await self._follow_clock()
            try:
                await self._handle_input()
            except NewerFormat:
                await self._commit()
                raise
            await self._fire_timers()
            await self._handle_handed_over()
            if not self._can_delay_commit():
                await self._commit()

    async def report_and_trim(self) -> None:
        """Report positions for lag monitoring, and trim what is consumed. Neither is urgent."""
        trimmed: Positions = {}
        trim_at = monotonic() + _TRIM_SECONDS
        while True:
            consumed = {p: at for p, at in self._committed.items() if p.topic in topics.INTERNAL}
            consumed |= self.machine.core.consumed_by_others()
            try:
                await self.report()
                if consumed != trimmed and monotonic() >= trim_at:
                    await self._trim(consumed)
                    trimmed, trim_at = consumed, monotonic() + _TRIM_SECONDS
            except Unreachable as error:
                self.log.warning("housekeeping put off", error=str(error))
            await asyncio.sleep(_IDLE_SECONDS)

    async def _trim(self, consumed: Positions) -> None:
        """Unless a log has changed and the reader has yet to notice, as new records would go."""
        bus = self.installation.bus
        for partition, position in self._progress.committed.inputs:
            mark = position.last_mark if partition in consumed else None
            if mark and not await holds(bus, partition, mark):
                raise LogChanged(partition)
        await bus.trim(consumed)

    async def report(self) -> None:
        """The note is how a later owner can tell that the changelog has lost commits."""
        own = {p: at for p, at in self._handled.items() if p != self._broadcast}
        if (own, version := self._progress.committed.version) != self._reported:
            await self._reader.report(own, version.as_note(self.installation.id))
            self._reported = own, version

    def now(self) -> datetime:
        """A jump shows only once `_follow_clock` has allowed for it, which is between steps."""
        return self.machine.clock.without_jump(self.installation.read_clock())

    async def _follow_clock(self) -> None:
        if jump := self.machine.follow_clock(self.installation.read_clock()):
            self._caught_up_to, self._watermark = SOON, None
            await self._try_step(lambda step: self.machine.core.on_clock_jump(step, jump), None)
            if jump.is_large:
                await self._report_jump(jump)

    async def _report_jump(self, jump: Jump) -> None:
        """Every partition in this process sees the jump, and the first that can sends the alert."""
        self.log.warning(f"the clock {jump}")
        last, own = self.installation.alerted_jump, tuple(self._handled)
        # One that sees the same jump twice failed to commit the first time.
        is_sent = last and jump.is_same_as(last[0]) and last[1] != own
        if self._service.writes_status and not is_sent:
            self.installation.alerted_jump = jump, own
            reason = f"The clock of {socket.gethostname()} {jump}."
            alert = Alert(derive_id(reason), jump.to, "", CLOCK_JUMPED, reason)
            await self._step(lambda step: step.emit(alert))

    async def _take_input(self) -> None:
        first = self.machine.timers.first()
        now = self.now()
        if first and not self._watermark and self._caught_up_to < first[1].due <= now:
            self._watermark = _Watermark(now, await self.installation.bus.ends(self._handled))
        if self._backlog:
            return
        seconds = self._seconds_to_wait(now)
        if self._commit_by is not None:
            seconds = min(seconds, self._commit_by - monotonic())
        self._backlog += await self._read(max(seconds, 0))
        if any(each.partition != self._broadcast for each in self._backlog):
            if self._service.linger_seconds and len(self._backlog) < _LARGE_BATCH:
                await asyncio.sleep(self._service.linger_seconds)
                self._backlog += await self._reader.read(0)
            await self._catch_up_with_broadcast()

    async def _read(self, seconds: float) -> list[Delivery]:
        """A hand-over ends the wait. A read that is cancelled has taken nothing."""
        if self._handed_over or not self._service.background_task:
            return await self._reader.read(0 if self._handed_over else seconds)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as self._waiting_for_input:
                    return await self._reader.read(seconds)
            return []
        finally:
            self._waiting_for_input = None

    async def _catch_up_with_broadcast(self) -> None:
        if self._broadcast:
            ends = await self.installation.bus.ends([self._broadcast])
            async for batch in self._reader.until(ends):
                self._backlog += batch
            self._backlog = deque(
                sorted(self._backlog, key=lambda it: it.partition != self._broadcast)
            )

    def _seconds_to_wait(self, now: datetime) -> float:
        """How long to wait for input before something else needs doing."""
        first = self.machine.timers.first()
        if first and first[1].due <= self._caught_up_to:
            return 0
        if self._watermark:
            waited = (now - self._watermark.moment).total_seconds()
            return 0 if self._reader.reached(self._watermark.ends) else min(0.001 + waited / 2, 0.1)
        return min((first[1].due - now).total_seconds(), _IDLE_SECONDS) if first else _IDLE_SECONDS

    def _has_handled(self, ends: Positions) -> bool:
        return all(self._handled[partition] >= end for partition, end in ends.items())

    async def _handle_input(self) -> None:
        while self._backlog and not self.machine.is_full(self._service.batch_entries):
            delivery = self._backlog.popleft()
            partition, is_new = delivery.partition, self._progress.is_new(delivery)
            is_wanted = is_new and not self.machine.core.ignores(partition.topic, delivery.key)
            if is_wanted and not await self._handle_record(delivery):
                self._backlog.appendleft(delivery)
                return
            self._handled[partition] = delivery.offset + 1
            self._progress.note_handled(delivery)
        if not self._backlog:
            self._handled = dict(self._reader.positions)

    async def _handle_record(self, delivery: Delivery) -> bool:
        """Each member is a step. False if the transaction is full before the last of them."""
        partition = delivery.partition
        rewound_at = self._progress.positions[partition].rewound_at
        origin = Origin(partition, delivery.offset, delivery.appended_at, rewound_at)
        events = await self._decode(delivery)
        first = self._take_part_handled(delivery) if len(events) > 1 else 0
        for number, event in enumerate(events[first:], first):
            if number > first and self.machine.is_full(self._service.batch_entries):
                self._set_part_handled(delivery, number)
                return False
            if isinstance(event, BadValue):
                await self._dead_letter(_value_of(delivery, number), str(event), origin, number)
                continue
            try:
                await self._handle(event, delivery, origin, member=number)
            except NewerFormat:  # what came before it is committed
                if number:
                    self._set_part_handled(delivery, number)
                raise
        return True

    async def _decode(self, delivery: Delivery) -> Sequence[Message | BadValue]:
        try:
            events = self.installation.decode_all(delivery)
            if events and type(events[0]) is AssetUpdate:
                await self.installation.formats.check(delivery, events[0])
        except BadValue as error:
            if len(members := encoding.split(delivery)) < 2:
                return [error]
            return [event for each in members for event in await self._decode(each)]
        except Unreachable:  # the schema registry, so what came before need not wait
            await self._commit()
            raise
        return events

    def _take_part_handled(self, batch: Delivery) -> int:
        found = Step(self.machine, SOON).get(_PART_HANDLED, batch.partition.topic)
        if not found or found[0] != mark_of(batch):
            return 0
        self.machine.step(
            lambda step: step.delete(_PART_HANDLED, batch.partition.topic), self.now()
        )
        return found[1]

    def _set_part_handled(self, batch: Delivery, members: int) -> None:
        topic, row = batch.partition.topic, (mark_of(batch), members)
        self.machine.step(lambda step: step.put(_PART_HANDLED, topic, row), self.now())

    async def _handle_handed_over(self) -> None:
        # Even a full transaction takes one, as with timers.
        while self._handed_over:
            event, answer = self._handed_over.popleft()
            if not answer.cancelled():
                handle = partial(self.machine.core.handle, event=event)
                self._to_answer.append((answer, await self._try_step(handle, None)))
            if self.machine.is_full(self._service.batch_entries):
                return

    async def _fire_timers(self) -> None:
        if (watermark := self._watermark) and self._has_handled(watermark.ends):
            self._caught_up_to, self._watermark = watermark.moment, None
        # Even a full transaction takes one, so that a flood of input cannot starve timers.
        for _ in range(self._service.batch_entries // 2):
            first = self.machine.timers.first()
            if not first or first[1].due > self._caught_up_to:
                return
            name, timer = first
            await self._handle(timer.event, None, None, timer=name)
            if self.machine.is_full(self._service.batch_entries):
                return

    async def _handle(
        self,
        event: Any,
        delivery: Delivery | None,
        origin: Origin | None,
        timer: str | None = None,
        member: int = 0,
    ) -> None:
        def remove_timer(step: Step) -> None:
            if timer:
                step.cancel_timer(timer)

        def handle(step: Step) -> None:
            remove_timer(step)
            self.machine.core.handle(step, event)

        if (reason := await self._try_step(handle, origin)) is None:
            return
        if isinstance(event, Request):  # its sender is waiting, and can ask again
            await self._step(lambda step: step.refuse(event, reason))
            return
        await self._step(remove_timer)
        value = _value_of(delivery, member) if delivery else msgspec.json.encode(event)
        await self._dead_letter(value, reason, origin, member)
        await self._try_step(lambda step: self.machine.core.give_up(step, event, reason), origin)

    async def _try_step(self, decide: Callable[[Step], None], origin: Origin | None) -> str | None:
        """Gives the reason if the step failed."""
        try:
            await self._step(decide, origin)
        except (Unreachable, NewerFormat):
            raise
        except BadValue as error:
            return str(error)
        except Exception as error:
            self.log.exception("the core failed on an event")
            self.machine.restart_core(self.now())
            return f"The {self._service.name} failed on it: {error!r}"
        return None

    async def _step(self, decide: Callable[[Step], None], origin: Origin | None = None) -> None:
        now = self.now()  # read once, so that a second try packs the same bytes
        while True:
            try:
                return self.machine.step(decide, now, origin)
            except BlobsNeeded as needed:
                self.machine.fetched |= await self.installation.blobs.get_all(needed.fetch)
                for blob in await wait_for_all(*map(self.installation.blobs.put, needed.store)):
                    self.machine.stored[blob.digest] = blob

    async def _dead_letter(
        self, value: bytes | None, reason: str, origin: Origin | None, member: int
    ) -> None:
        now = self.installation.now()
        is_large = value is not None and len(value) > limits.INLINE_BYTES
        letter = DeadLetter(
            id=derive_id(self._service.name, origin or now, *([member] if member else [])),
            time=now,
            service=self._service.name,
            reason=reason.encode(errors="replace").decode()[:2000],
            source_topic=origin.partition.topic if origin else None,
            source_partition=origin.partition.number if origin else None,
            source_offset=origin.offset if origin else None,
            value=None if is_large else value,
            value_blob=await self.installation.blobs.put(value) if value and is_large else None,
        )
        await self._step(lambda step: step.emit(letter))

    def _can_delay_commit(self) -> bool:
        pending = self.machine.pending
        can_wait = bool(pending.changes) and all(
            each.partition.topic == topics.TASK_STATUS.name for each in pending.encoded
        )
        if not can_wait or self._service.background_task or self.machine.is_full(_LARGE_BATCH):
            return False  # a background task acts only on what is committed
        self._commit_by = self._commit_by or monotonic() + _COMMIT_DELAY_SECONDS
        return monotonic() < self._commit_by

    async def _commit(self) -> None:
        pending, self._commit_by = self.machine.pending, None
        # Input that changed nothing, such as a heartbeat, can be read again at no harm.
        is_overdue = monotonic() - self._committed_at > _TRIM_SECONDS / 2
        if pending.encoded or pending.changes or (is_overdue and self._handled != self._committed):
            self.machine.store_clock_if_old()
            positions = dict(self._handled)
            checkpoint = self._progress.next_checkpoint(positions, self.installation.now())
            pending.changes[CHECKPOINT_KEY] = checkpoint.encode()
            await _finish_commit(self._owner.commit(pending.records(), pending.changes))
            self._committed, self._committed_at = positions, monotonic()
            self._progress.committed = checkpoint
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


def _value_of(delivery: Delivery, member: int) -> bytes | None:
    """A record that holds only this member, and so can be published again."""
    return encoding.split(delivery)[member].value


async def _finish_commit(commit: Awaitable[None]) -> None:
    """Finish a commit even when told to stop: one left open holds up every reader."""
    committing = asyncio.ensure_future(commit)
    try:
        await asyncio.shield(committing)
    except asyncio.CancelledError:
        with suppress(TimeoutError, Unreachable):
            await asyncio.wait_for(committing, timeout=2)
        raise
