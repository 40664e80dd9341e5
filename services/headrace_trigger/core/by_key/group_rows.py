"""What is stored of the events that wait under one key, in an open batch or for an `&`."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, TypeAlias

import msgspec
from msgspec import Struct

from headrace_events.messages.payloads import Payload
from headrace_events.processor.step import Table

# In this order the groups of one key are oldest first, as a batch closes before it is joined.
Stage: TypeAlias = Literal["awaiting", "batch"]

NO_EVENTS = msgspec.Raw(b"[]")


class Window(Struct, frozen=True, array_like=True, gc=False):
    """The times of an open batch, all in steady time."""

    first: datetime  # this and the next are its events' own times
    last: datetime
    opened: datetime  # this and the next two are by the service's clock
    due: datetime
    listed: datetime  # where DUE has it. A debounce moves `due` on, and leaves this behind


class Group(Struct, frozen=True, array_like=True, gc=False):
    """Its oldest events are in PARTS. The rest are in `newest`, or else in the batch log."""

    count: int = 0
    size: int = 0  # of its events as JSON
    parts: int = 0
    newest: msgspec.Raw = NO_EVENTS
    window: Window | None = None
    entries: tuple[int, ...] | None = None  # their numbers, if it uses the batch log


class Listing(Struct, frozen=True, array_like=True, gc=False):
    """For a batch that uses the batch log, it has the batch as it was before the entry `since`."""

    group: Group | None = None
    since: int = 0


class Totals(Struct, frozen=True):
    """Of all the groups of one leaf at one stage, so that nothing has to count them."""

    leaf: str
    stage: Stage
    groups: int = 0
    events: int = 0
    partitioned: int = 0  # how many of the groups have a partition
    logged: int = 0  # how many use the batch log, and so have no row in GROUPS


class Slot(Struct, frozen=True, gc=False):
    key: str | None
    partition: str | None

    @property
    def text(self) -> str:
        """Neither part holds a tab. The sign keeps any key within a scan's range."""
        return f"={self.key or ''}\t{self.partition or ''}"

    @classmethod
    def parse(cls, text: str) -> "Slot":
        key, _, partition = text[1:].partition("\t")
        return cls(key or None, partition or None)


# A slot, what it holds now, the JSON of each event to add, and its window if it is a batch.
Addition: TypeAlias = tuple[Slot, Group | None, Sequence[bytes], Window | None]

# It is part of every prefix, so that adding 1 drops all of a workflow's groups at once.
GENERATIONS = Table("group-generation", int)  # workflow
TOTALS = Table("group-totals", Totals)  # the prefix: workflow/generation/stage/leaf/
GROUPS = Table("group", Group)  # prefix, slot
PARTS = Table("group-part", Payload)  # prefix, slot, number
DUE = Table("group-due", Listing)  # prefix, time/slot
