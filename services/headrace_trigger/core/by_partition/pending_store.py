"""Stores the events that wait for the rest of a formula, and the last that a run took of each side.

A source here is the name of a side of the formula.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from headrace_events.messages.payloads import Payload
from headrace_events.messages.work import Event
from headrace_events.processor.step import Step, Table
from headrace_model.names import derive_id
from headrace_trigger.core.run_requests import unpack_events


class Pending(Struct, frozen=True, omit_defaults=True):
    """How many batches of events each source has waiting in one partition."""

    partition: str | None
    batches: dict[str, int] = {}
    extra: dict[str, int] = {}  # how many more events than batches
    first: dict[str, int] = {}  # the number of the oldest batch, if a run took only some
    # The sources with something new for this partition, whose events are stored under others:
    # a roll-up's parts, or the coarser period that holds this one.
    changed: tuple[str, ...] = ()


PENDING = Table("pending", Pending)  # workflow/partition
BATCHES = Table("batch", Payload)  # workflow/(partition, source, number) -> events
COUNTS = Table("pending-counts", dict[str, int])  # workflow -> each source's pending events
# What a partition's last run took from each source, so that a correction to one runs it again.
CONSUMED = Table("consumed", Payload)  # workflow/source/partition -> events


class PendingStore:
    def __init__(self, step: Step, workflow: str) -> None:
        self._step = step
        self._name = workflow

    def get(self, partition: str | None) -> Pending:
        return self._step.get(PENDING, f"{self._name}/{partition or ''}") or Pending(partition)

    def scan(self) -> Iterator[Pending]:
        return (pending for _, pending in self._step.scan(PENDING, f"{self._name}/"))

    def counts(self) -> Counter[str]:
        return Counter(self._step.get(COUNTS, self._name))

    def add(self, partition: str | None, source: str, events: Sequence[Event]) -> None:
        pending = self.get(partition)
        number = pending.first.get(source, 0) + pending.batches.get(source, 0)
        self._step.put(BATCHES, self._batch_key(partition, source, number), self.pack(events))
        self._resize(pending, source, batches=1, events=len(events))

    def payloads(self, partition: str | None, source: str) -> Iterator[Payload]:
        return (self._step.require(BATCHES, key) for key in self._batch_keys(partition, source))

    def take(
        self, partition: str | None, source: str, most_bytes: int | None = None
    ) -> list[Event]:
        """The oldest batches that fit in `most_bytes`, and at least one if there is any."""
        payloads: list[Payload] = []
        size = 0
        for key in self._batch_keys(partition, source):
            payload = self._step.require(BATCHES, key)
            size += payload.size
            if payloads and most_bytes and size > most_bytes:
                break
            payloads.append(payload)
            self._step.delete(BATCHES, key)
        if not payloads:
            return []
        texts = self._step.unpack_all(payloads)
        batches = [msgspec.json.decode(text, type=list[Event]) for text in texts]
        self._resize(self.get(partition), source, -len(batches), -sum(map(len, batches)))
        return [event for batch in batches for event in batch]

    def set_changed(self, partition: str, source: str, is_changed: bool) -> None:
        pending = self.get(partition)
        if (source in pending.changed) != is_changed:
            self._save(replace(pending, changed=tuple(sorted({*pending.changed} ^ {source}))))

    def consumed(self, partition: str, source: str) -> Payload | None:
        return self._step.get(CONSUMED, self._consumed_key(partition, source))

    def set_consumed(self, partition: str, source: str, payload: Payload) -> None:
        self._step.put(CONSUMED, self._consumed_key(partition, source), payload)

    def forget_consumed(self, partition: str, source: str) -> None:
        self._step.delete(CONSUMED, self._consumed_key(partition, source))

    def pack(self, events: Sequence[Event]) -> Payload:
        return self._step.pack(msgspec.json.encode(events))

    def cite(self, payload: Payload) -> list[Event]:
        """The events, marked as ones that another run consumed."""
        return [replace(event, context=True) for event in unpack_events(self._step, [payload])]

    def count_if_uncounted(self) -> bool:
        """0.1.0 kept no counts. Whether there was anything to count."""
        if self._step.get(COUNTS, self._name):
            return False
        counts = Counter[str]()
        for pending in self.scan():
            counts.update(pending.batches)
            counts.update(pending.extra)
        if counts:
            self._step.put(COUNTS, self._name, dict(counts))
        return bool(counts)

    def _resize(self, pending: Pending, source: str, batches: int, events: int) -> None:
        left = pending.batches.get(source, 0) + batches
        extra = pending.extra.get(source, 0) + events - batches
        first = pending.first.get(source, 0) + max(0, -batches)
        if not left:  # 0.1.0 counted batches alone, so they may have held more than was counted
            events, extra, first = events - extra, 0, 0
        self._save(
            replace(
                pending,
                batches=_with(pending.batches, source, left),
                extra=_with(pending.extra, source, extra),
                first=_with(pending.first, source, first),
            )
        )
        counts = self._step.get(COUNTS, self._name) or {}
        if counts := _with(counts, source, counts.get(source, 0) + events):
            self._step.put(COUNTS, self._name, counts)
        else:
            self._step.delete(COUNTS, self._name)

    def _save(self, pending: Pending) -> None:
        key = f"{self._name}/{pending.partition or ''}"
        if pending.batches or pending.changed:
            self._step.put(PENDING, key, pending)
        else:
            self._step.delete(PENDING, key)

    def _batch_keys(self, partition: str | None, source: str) -> Iterator[str]:
        pending = self.get(partition)
        first = pending.first.get(source, 0)
        for number in range(first, first + pending.batches.get(source, 0)):
            yield self._batch_key(partition, source, number)

    def _batch_key(self, *parts: object) -> str:
        return f"{self._name}/{derive_id(*map(repr, parts))}"

    def _consumed_key(self, partition: str, source: str) -> str:
        return f"{self._name}/{derive_id(source)}/{partition}"


def _with(numbers: dict[str, int], source: str, number: int) -> dict[str, int]:
    return {name: each for name, each in (numbers | {source: number}).items() if each}
