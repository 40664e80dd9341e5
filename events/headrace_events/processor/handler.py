"""Runs a core's steps, with the I/O that they need: blobs, the clock, and dead letters."""

import socket
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

import msgspec
from structlog.typing import FilteringBoundLogger

from headrace_events.clock import Jump
from headrace_events.codec import encoding
from headrace_events.installation.installation import Installation
from headrace_events.messages.base import Message
from headrace_events.messages.operations import Request
from headrace_events.messages.public import CLOCK_JUMPED, Alert, AssetUpdate, DeadLetter
from headrace_events.positions import Mark, mark_of
from headrace_events.processor.service import Service
from headrace_events.processor.state_machine import StateMachine
from headrace_events.processor.step import SOON, BlobsNeeded, Origin, Step, Table
from headrace_events.records import Delivery, Partition
from headrace_events.system.aio import wait_for_all
from headrace_model import limits
from headrace_model.errors import BadValue, NewerFormat, Unreachable
from headrace_model.names import derive_id

# By topic, the mark of a batch in which a transaction ended, and how many members it had handled.
_PART_HANDLED = Table("part-handled", tuple[Mark, int])


class RegistryUnreachable(Unreachable):
    """A record cannot be decoded for now. The bus works, so earlier steps can be committed."""


class Handler:
    def __init__(
        self,
        installation: Installation,
        service: Service,
        machine: StateMachine,
        inputs: tuple[Partition, ...],
        log: FilteringBoundLogger,
    ) -> None:
        self._installation = installation
        self._service = service
        self._machine = machine
        self._inputs = inputs
        self._log = log

    def now(self) -> datetime:
        """A jump shows only once `follow_clock` has allowed for it, which is between steps."""
        return self._machine.clock.without_jump(self._installation.read_clock())

    async def follow_clock(self) -> bool:
        """Whether it has jumped."""
        if jump := self._machine.follow_clock(self._installation.read_clock()):
            await self.try_step(lambda step: self._machine.core.on_clock_jump(step, jump), None)
            if jump.is_large:
                await self._report_jump(jump)
        return jump is not None

    async def _report_jump(self, jump: Jump) -> None:
        """Every partition in this process sees the jump, and the first that can sends the alert."""
        self._log.warning(f"the clock {jump}")
        last, own = self._installation.alerted_jump, self._inputs
        # One that sees the same jump twice failed to commit the first time.
        is_sent = last and jump.is_same_as(last[0]) and last[1] != own
        if self._service.writes_status and not is_sent:
            self._installation.alerted_jump = jump, own
            reason = f"The clock of {socket.gethostname()} {jump}."
            alert = Alert(derive_id(reason), jump.to, "", CLOCK_JUMPED, reason)
            await self._step(lambda step: step.emit(alert))

    async def handle_record(self, delivery: Delivery, rewound_at: datetime | None) -> bool:
        """Each member is a step. False if the transaction is full before the last of them."""
        origin = Origin(delivery.partition, delivery.offset, delivery.appended_at, rewound_at)
        events = await self._decode(delivery)
        first = self._take_part_handled(delivery) if len(events) > 1 else 0
        for number, event in enumerate(events[first:], first):
            if number > first and self._machine.is_full(self._service.batch_entries):
                self._set_part_handled(delivery, number)
                return False
            if isinstance(event, BadValue):
                await self._dead_letter(_value_of(delivery, number), str(event), origin, number)
                continue
            try:
                await self.handle(event, delivery, origin, member=number)
            except NewerFormat:  # what came before it is committed
                if number:
                    self._set_part_handled(delivery, number)
                raise
        return True

    async def _decode(self, delivery: Delivery) -> Sequence[Message | BadValue]:
        try:
            events = self._installation.decode_all(delivery)
            if events and type(events[0]) is AssetUpdate:
                await self._installation.formats.check(delivery, events[0])
        except BadValue as error:
            if len(members := encoding.split(delivery)) < 2:
                return [error]
            return [event for each in members for event in await self._decode(each)]
        except Unreachable as error:
            raise RegistryUnreachable(str(error)) from error
        return events

    def _take_part_handled(self, batch: Delivery) -> int:
        found = Step(self._machine, SOON).get(_PART_HANDLED, batch.partition.topic)
        if not found or found[0] != mark_of(batch):
            return 0
        self._machine.step(
            lambda step: step.delete(_PART_HANDLED, batch.partition.topic), self.now()
        )
        return found[1]

    def _set_part_handled(self, batch: Delivery, members: int) -> None:
        topic, row = batch.partition.topic, (mark_of(batch), members)
        self._machine.step(lambda step: step.put(_PART_HANDLED, topic, row), self.now())

    async def handle(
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
            self._machine.core.handle(step, event)

        if (reason := await self.try_step(handle, origin)) is None:
            return
        if isinstance(event, Request):  # its sender is waiting, and can ask again
            await self._step(lambda step: step.refuse(event, reason))
            return
        await self._step(remove_timer)
        value = _value_of(delivery, member) if delivery else msgspec.json.encode(event)
        await self._dead_letter(value, reason, origin, member)
        await self.try_step(lambda step: self._machine.core.give_up(step, event, reason), origin)

    async def try_step(self, decide: Callable[[Step], None], origin: Origin | None) -> str | None:
        """Gives the reason if the step failed."""
        try:
            await self._step(decide, origin)
        except (Unreachable, NewerFormat):
            raise
        except BadValue as error:
            return str(error)
        except Exception as error:
            self._log.exception("the core failed on an event")
            self._machine.restart_core(self.now())
            return f"The {self._service.name} failed on it: {error!r}"
        return None

    async def _step(self, decide: Callable[[Step], None], origin: Origin | None = None) -> None:
        now = self.now()  # read once, so that a second try packs the same bytes
        while True:
            try:
                return self._machine.step(decide, now, origin)
            except BlobsNeeded as needed:
                self._machine.fetched |= await self._installation.blobs.get_all(needed.fetch)
                for blob in await wait_for_all(*map(self._installation.blobs.put, needed.store)):
                    self._machine.stored[blob.digest] = blob

    async def _dead_letter(
        self, value: bytes | None, reason: str, origin: Origin | None, member: int
    ) -> None:
        now = self._installation.now()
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
            value_blob=await self._installation.blobs.put(value) if value and is_large else None,
        )
        await self._step(lambda step: step.emit(letter))


def _value_of(delivery: Delivery, member: int) -> bytes | None:
    """A record that holds only this member, and so can be published again."""
    return encoding.split(delivery)[member].value
