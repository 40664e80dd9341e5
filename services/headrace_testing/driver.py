"""Drives a pure core with no bus: state in a dict, a clock that the caller moves, real Avro."""

from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import Any

from headrace_events.clock import Reading
from headrace_events.codec import batches, encoding
from headrace_events.messages.base import Message
from headrace_events.messages.payloads import Blob, Payload, digest_of
from headrace_events.processor.state_machine import StateMachine
from headrace_events.processor.step import BlobsNeeded, Core, Origin, Step
from headrace_events.records import Delivery, Partition, Record


class State(dict[str, bytes]):
    def scan(self, prefix: str, start: str = "") -> list[tuple[str, bytes]]:
        return sorted(row for row in self.items() if row[0].startswith(prefix) and row[0] >= start)

    def apply(self, changes: Mapping[str, bytes | None]) -> None:
        for key, value in changes.items():
            if value is None:
                self.pop(key, None)
            else:
                self[key] = value


def encode(message: Message) -> Record | batches.Member:
    partition, key = Partition(message.topic.name, 0), message.record_key.encode()
    if type(message) in batches.KINDS:
        return batches.member(partition, key, message)
    return Record(partition, key, encoding.to_avro(message), encoding.cause_header(message))


class Driver:
    def __init__(self, make_core: Callable[[Step], Core], timer_events: Any, now: datetime) -> None:
        self.now = now
        self._jumped = timedelta()
        self.state = State()
        self.blobs: dict[str, bytes] = {}
        self.largest_transaction = 0
        self._make_core = make_core
        self._timer_events = timer_events
        self.restore()

    def restore(self) -> None:
        """Lose all memory, as a new owner would."""
        self.machine = StateMachine(
            self._make_core, self._timer_events, self.state, encode, self._reading()
        )

    def _reading(self) -> Reading:
        return Reading(self.now, (self.now - self._jumped).timestamp(), "test")

    def jump(self, by: timedelta) -> list[Message]:
        """Set the clock, with no time passing."""
        self.now, self._jumped = self.now + by, self._jumped + by
        jump = self.machine.follow_clock(self._reading())
        assert jump
        return self.step(lambda step: self.machine.core.on_clock_jump(step, jump))

    def feed(self, event: object, origin: Origin | None = None) -> list[Message]:
        """The messages that one event leads to, at once."""
        return self.step(lambda step: self.machine.core.handle(step, event), origin)

    def fire_one(self) -> list[Message] | None:
        """The messages of the first timer that is due, or None if none is."""
        first = self.machine.timers.first()
        if not first or first[1].due > self.now:
            return None

        def fire(step: Step) -> None:
            step.cancel_timer(first[0])
            self.machine.core.handle(step, first[1].event)

        return self.step(fire)

    def settle(self) -> list[Message]:
        messages = []
        while (more := self.fire_one()) is not None:
            messages += more
        return messages

    def send(self, event: object, origin: Origin | None = None) -> list[Message]:
        return self.feed(event, origin) + self.settle()

    @property
    def next_due(self) -> datetime | None:
        first = self.machine.timers.first()
        return first[1].due if first else None

    def advance_to(self, end: datetime) -> list[Message]:
        """Let time pass with the service running, so that each timer fires when it is due."""
        messages = []
        while (due := self.next_due) and due <= end:
            self.now = max(self.now, due)
            messages += self.settle()
        self.now = end
        return messages

    def pack(self, json: bytes) -> Payload:
        return Payload(blob=self.store(json))

    def store(self, data: bytes) -> Blob:
        digest = digest_of(data)
        self.blobs[digest] = data
        return Blob(digest[:8], digest, len(data), 0, 0)

    def unpack(self, payload: Payload) -> bytes:
        blob, json = payload.blob, payload.json or "null"
        return self.blobs[blob.digest] if blob else json.encode()

    def step(self, decide: Callable[[Step], None], origin: Origin | None = None) -> list[Message]:
        while True:
            try:
                self.machine.step(decide, self.now, origin)
                break
            except BlobsNeeded as needed:
                self.machine.fetched |= {b.digest: self.blobs[b.digest] for b in needed.fetch}
                self.machine.stored |= {b.digest: b for b in map(self.store, needed.store)}
        pending = self.machine.pending
        size = len(pending.encoded) + len(pending.changes)
        self.largest_transaction = max(self.largest_transaction, size)
        self.state.apply(pending.changes)
        self.machine.committed()
        return [
            message
            for each in pending.encoded  # one at a time, to keep their order across topics
            for r in batches.gather([each])
            for message in encoding.decode_all(Delivery(r.partition, 0, r.key, r.value, r.headers))
        ]
