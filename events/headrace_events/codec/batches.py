"""Gathers consecutive internal messages of one kind, with one key, into one record."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from headrace_events.codec import encoding
from headrace_events.messages.attempts import (
    AttemptEnded,
    AttemptStarted,
    RunnerStatus,
    TaskAssigned,
    TaskReady,
)
from headrace_events.messages.base import Message
from headrace_events.messages.runs import RunRequest
from headrace_events.records import Partition, Record

# Those that each task or run causes. They are written as a batch even when alone, as that is
# cheaper than Avro.
KINDS = frozenset({RunRequest, TaskReady, TaskAssigned, AttemptStarted, AttemptEnded, RunnerStatus})
MOST_MEMBERS = 200
MOST_BYTES = 256_000
_to_msgpack = msgspec.msgpack.Encoder().encode


class Member(NamedTuple):
    """A message that is encoded, and has yet to be put into a batch."""

    partition: Partition
    key: bytes
    value: bytes
    kind: type[Message]


def member(partition: Partition, key: bytes, message: Message) -> Member:
    return Member(partition, key, _to_msgpack(message), type(message))


def gather(encoded: Iterable[Record | Member]) -> list[Record]:
    """Keeps the order within each partition. A member above `MOST_BYTES` is a batch of its own."""
    gathered: list[Record | _Batch] = []
    last: dict[Partition, _Batch | None] = {}
    for each in encoded:
        if isinstance(each, Record):
            gathered.append(each)
            last[each.partition] = None
        elif not ((batch := last.get(each.partition)) and batch.take(each)):
            last[each.partition] = batch = _Batch(each)
            gathered.append(batch)
    return [each if isinstance(each, Record) else each.record() for each in gathered]


class _Batch:
    def __init__(self, first: Member) -> None:
        self._first = first
        self._values = [first.value]
        self._size = len(first.value)

    def take(self, member: Member) -> bool:
        size = self._size + len(member.value)
        is_alike = member.kind is self._first.kind and member.key == self._first.key
        if not is_alike or len(self._values) == MOST_MEMBERS or size > MOST_BYTES:
            return False
        self._values.append(member.value)
        self._size = size
        return True

    def record(self) -> Record:
        partition, key, _, kind = self._first
        return Record(partition, key, encoding.to_batch(kind, self._values))
