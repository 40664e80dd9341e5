"""Counts what is read from either bus, so that a test can measure work and not time."""

import threading
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field

import pytest

from headrace_events.bus.embedded.bus import EmbeddedBus
from headrace_events.bus.embedded.reader import EmbeddedReader
from headrace_events.bus.kafka.bus import KafkaBus
from headrace_events.bus.kafka.reader import KafkaReader

_WAYS_TO_READ = (
    (EmbeddedReader, "read"),
    (KafkaReader, "read"),
    (EmbeddedBus, "stored"),
    (KafkaBus, "stored"),
)


@dataclass
class Reads:
    """By topic."""

    records: Counter = field(default_factory=Counter)
    bytes: Counter = field(default_factory=Counter)


@contextmanager
def reads(*, of_thread=None):
    """The services of `in_process` have a thread of their own, and so has each Client."""
    counts = Reads()

    def counted(read):
        async def call(*arguments):
            batch = await read(*arguments)
            if of_thread in (None, threading.get_ident()):
                for each in batch:
                    counts.records[each.partition.topic] += 1
                    counts.bytes[each.partition.topic] += len(each.value or b"")
            return batch

        return call

    with pytest.MonkeyPatch.context() as patch:
        for kind, name in _WAYS_TO_READ:
            patch.setattr(kind, name, counted(getattr(kind, name)))
        yield counts
