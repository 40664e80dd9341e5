"""Drives a pure core with no bus: state in a dict, a clock that the test moves, real Avro."""

from datetime import UTC, datetime, timedelta

from headrace_events import codec
from headrace_events.payloads import Blob, Payload, digest_of
from headrace_events.processor.machine import Machine
from headrace_events.processor.step import BlobsNeeded
from headrace_events.records import Delivery, Partition, Record

START = datetime(2026, 3, 1, 12, 0, tzinfo=UTC)


class State(dict):
    def scan(self, prefix, start=""):
        return sorted((k, v) for k, v in self.items() if k.startswith(prefix) and k >= start)


def encode(message):
    return Record(Partition(message.topic.name, 0), message.key.encode(), codec.to_avro(message))


class Driver:
    def __init__(self, make_core, timer_events):
        self.now = START
        self.state = State()
        self.blobs = {}
        self.largest_transaction = 0
        self._make = lambda: Machine(make_core, timer_events, self.state, encode, self.now)
        self.restore()

    def restore(self):
        """Lose all memory, as a new owner would."""
        self.machine = self._make()

    def feed(self, event, origin=None):
        """The messages that one event leads to, at once."""
        return self._step(lambda step: self.machine.core.handle(step, event), origin)

    def fire_one(self):
        """The messages of the first timer that is due, or None if none is."""
        first = self.machine.timers.first()
        if not first or first[1].due > self.now:
            return None

        def fire(step):
            step.cancel_timer(first[0])
            self.machine.core.handle(step, first[1].event)

        return self._step(fire)

    def settle(self):
        messages = []
        while (more := self.fire_one()) is not None:
            messages += more
        return messages

    def send(self, event, origin=None):
        return self.feed(event, origin) + self.settle()

    def advance(self, seconds):
        """Let time pass with the service running, so that each timer fires when it is due."""
        end, messages = self.now + timedelta(seconds=seconds), []
        while (first := self.machine.timers.first()) and first[1].due <= end:
            self.now = max(self.now, first[1].due)
            messages += self.settle()
        self.now = end
        return messages

    def pack(self, json):
        blob = Blob(digest_of(json)[:8], digest_of(json), len(json), 0, 0)
        self.blobs[blob.digest] = json
        return Payload(blob=blob)

    def unpack(self, payload):
        return self.blobs[payload.blob.digest] if payload.blob else payload.json.encode()

    def _step(self, decide, origin=None):
        while True:
            try:
                self.machine.step(decide, self.now, origin)
                break
            except BlobsNeeded as needed:
                self.machine.fetched |= {b.digest: self.blobs[b.digest] for b in needed.fetch}
                self.machine.stored |= {digest_of(d): self.pack(d).blob for d in needed.store}
        pending = self.machine.pending
        size = len(pending.records) + len(pending.changes)
        self.largest_transaction = max(self.largest_transaction, size)
        for key, value in pending.changes.items():
            self.state.pop(key, None) if value is None else self.state.__setitem__(key, value)
        self.machine.committed()
        return [codec.decode(Delivery(r.partition, 0, r.key, r.value, ())) for r in pending.records]


def only(kind, messages):
    return [message for message in messages if isinstance(message, kind)]
