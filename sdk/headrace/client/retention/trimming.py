"""Cuts the old records from topics, in small steps, after copying those that are still needed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from headrace_events.bus.interface import Bus
from headrace_events.codec import encoding
from headrace_events.installation import kept_history
from headrace_events.messages.base import Message
from headrace_events.messages.payloads import blob_ids
from headrace_events.records import Delivery, Partition
from headrace_events.system.aio import paced
from headrace_model.limits import KIB

_CLOCKS_DIFFER_BY = timedelta(hours=1)
_RECORDS_PER_TRIM = 5000
_COPIED_PER_TRIM = 256 * KIB  # on a disk that is nearly full, a copy takes its original's room

# Whether a record must stay.
Rule = Callable[[Delivery, Message], bool]


class Span(NamedTuple):
    """What was written in it stays."""

    before: datetime
    now: datetime

    def is_old(self, record: Delivery) -> bool:
        return record.appended_at < self.before.timestamp()

    def is_recent(self, record: Delivery) -> bool:
        """A record from a clock that was far ahead is neither, so that it holds no others back."""
        latest = self.now + _CLOCKS_DIFFER_BY
        return self.before.timestamp() <= record.appended_at <= latest.timestamp()


async def end_of_old(bus: Bus, partition: Partition, end: int, span: Span) -> int:
    """The offset after the last old record that no recent one precedes, or else 0."""
    cut = 0
    async with bus.read({partition: 0}) as reader:
        async for batch in reader.until({partition: end}):
            for record in batch:
                if record.offset >= end or span.is_recent(record):
                    return cut
                if span.is_old(record):
                    cut = record.offset + 1
    return cut


@dataclass
class Trimmer:
    bus: Bus
    span: Span
    rules: Mapping[str, Rule]  # by topic
    require_sound_rules: Callable[[], None]  # called before anything is deleted
    blobs: set[str] = field(default_factory=set)  # that the kept records refer to

    async def drop_copies(self, end: int) -> None:
        """Of the first `end` entries. It comes before `trim`, and goes from the oldest on, so that
        no reader finds the start of a run without its end."""
        unneeded: dict[str, int] = {}
        async for key, entry in kept_history.entries(self.bus, kept_history.RECORDS, end):
            unneeded.pop(key, None)
            if entry.value is not None and not self._keeps(record := kept_history.original(entry)):
                unneeded[key] = record.offset
        self.require_sound_rules()
        await kept_history.write(
            self.bus, dict.fromkeys(sorted(unneeded, key=unneeded.__getitem__))
        )

    async def trim(self, partition: Partition, end: int) -> None:
        if not (cut := await end_of_old(self.bus, partition, end, self.span)):
            return
        kept: list[Delivery] = []
        count = size = 0
        async with self.bus.read({partition: 0}) as reader:
            async for batch in reader.until({partition: cut}):
                async for record in paced(each for each in batch if each.offset < cut):
                    if self._keeps(record):
                        kept.append(record)
                        size += len(record.value or b"")
                    count += 1
                    if count >= _RECORDS_PER_TRIM or size >= _COPIED_PER_TRIM:
                        await self._cut(partition, record.offset + 1, kept)
                        kept, count, size = [], 0, 0
        await self._cut(partition, cut, kept)

    async def _cut(self, partition: Partition, offset: int, kept: list[Delivery]) -> None:
        self.require_sound_rules()
        await kept_history.keep(self.bus, kept)
        await self.bus.trim({partition: offset})

    def _keeps(self, record: Delivery) -> bool:
        rule = self.rules.get(record.partition.topic)
        for _, message in encoding.decode_public([record]):
            if rule is None or rule(record, message):
                self.blobs |= blob_ids(message)
                return True
        return False
