"""Stores the events that wait under one key: in an open batch, or for the other side of an `&`.

A group is one row, which holds its newest events itself. Adding to it is one write, and older
events move to rows of their own so that the write stays small. An empty group has no row.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Literal, NamedTuple, TypeAlias

import msgspec
from msgspec import Struct

from headrace_events.messages.payloads import Payload
from headrace_events.messages.work import Event
from headrace_events.processor.step import Step, Table
from headrace_model.limits import KIB
from headrace_model.names import derive_id
from headrace_trigger.core.run_requests import unpack_events

# In this order the groups of one key are oldest first, as a batch closes before it is joined.
Stage: TypeAlias = Literal["awaiting", "batch"]

_NEWEST_BYTES = 1 * KIB
_PART_INLINE_BYTES = 256 * KIB  # a blob would make the whole step run twice
_NO_EVENTS = msgspec.Raw(b"[]")


class Window(Struct, frozen=True, array_like=True, gc=False):
    """The times of an open batch, all in steady time."""

    first: datetime  # this and the next are its events' own times
    last: datetime
    opened: datetime  # this and the next two are by the service's clock
    due: datetime
    listed: datetime  # where DUE has it. A debounce moves `due` on, and leaves this behind


class Group(Struct, frozen=True, array_like=True, gc=False):
    count: int = 0
    size: int = 0  # of its events as JSON
    parts: int = 0
    newest: msgspec.Raw = _NO_EVENTS
    window: Window | None = None


class Totals(Struct, frozen=True):
    """Of all the groups of one leaf at one stage, so that nothing has to count them."""

    leaf: str
    stage: Stage
    groups: int = 0
    events: int = 0
    partitioned: int = 0  # how many of the groups have a partition


class Slot(NamedTuple):
    key: str | None
    partition: str | None


GROUPS = Table("group", Group)  # workflow/stage/leaf/slot
PARTS = Table("group-part", Payload)  # workflow/stage/leaf/slot, then its number
DUE = Table("group-due", bool)  # workflow/stage/leaf/time/slot
TOTALS = Table("group-totals", Totals)  # workflow/stage/leaf/


class EventGroups:
    """The groups of one leaf at one stage."""

    def __init__(self, step: Step, workflow: str, leaf: str, stage: Stage) -> None:
        self.leaf, self.stage = leaf, stage
        self.prefix = f"{workflow}/{stage}/{derive_id(leaf)}/"
        self._step = step

    @property
    def totals(self) -> Totals:
        return self._step.get(TOTALS, self.prefix) or Totals(self.leaf, self.stage)

    def get(self, slot: Slot) -> Group | None:
        return self._step.get(GROUPS, self.row_key(slot))

    def row_key(self, slot: Slot) -> str:
        return self.prefix + _slot_text(slot)

    def scan(self, start: str = "", of_key: str | None = None) -> Iterator[tuple[Slot, Group]]:
        prefix = self.prefix if of_key is None else self.row_key(Slot(of_key, None))
        for row_key, group in self._step.scan(GROUPS, prefix, start):
            yield _parse_slot(row_key.removeprefix(self.prefix)), group

    def by_due_time(self) -> Iterator[tuple[Slot, Group]]:
        for row_key, _ in self._step.scan(DUE, self.prefix):
            slot = _parse_slot(row_key.removeprefix(self.prefix).partition("/")[2])
            yield slot, self._step.require(GROUPS, self.row_key(slot))

    def append(
        self, slot: Slot, group: Group | None, events: Sequence[bytes], window: Window | None = None
    ) -> None:
        """`group` is what the slot holds now, and `events` are each one's JSON."""
        step, row_key, old = self._step, self.row_key(slot), group or _EMPTY
        earlier = bytes(old.newest)[1:-1]
        newest = b"[%b]" % b",".join([earlier, *events] if earlier else events)
        parts = old.parts
        if len(newest) > _NEWEST_BYTES:
            step.put(PARTS, f"{row_key}\t{parts}", step.pack(newest, _PART_INLINE_BYTES))
            parts, newest = parts + 1, b"[]"
        count, size = old.count + len(events), old.size + sum(map(len, events))
        step.put(GROUPS, row_key, Group(count, size, parts, msgspec.Raw(newest), window))
        if window and not (old.window and old.window.listed == window.listed):
            self._unlist(slot, old)
            step.put(DUE, self._due_key(slot, window), True)
        self._count(slot, groups=group is None, events=len(events))

    def payloads(self, slot: Slot, group: Group) -> Iterator[Payload]:
        for number in range(group.parts):
            yield self._step.require(PARTS, f"{self.row_key(slot)}\t{number}")
        yield Payload(bytes(group.newest).decode())

    def read(self, slot: Slot, group: Group) -> list[Event]:
        return unpack_events(self._step, list(self.payloads(slot, group)))

    def take(self, slot: Slot, group: Group) -> list[Event]:
        events, row_key = self.read(slot, group), self.row_key(slot)
        for number in range(group.parts):
            self._step.delete(PARTS, f"{row_key}\t{number}")
        self._step.delete(GROUPS, row_key)
        self._unlist(slot, group)
        self._count(slot, groups=-1, events=-group.count)
        return events

    def _unlist(self, slot: Slot, group: Group) -> None:
        if group.window:
            self._step.delete(DUE, self._due_key(slot, group.window))

    def _due_key(self, slot: Slot, window: Window) -> str:
        return f"{self.prefix}{window.listed.timestamp():020.6f}/{_slot_text(slot)}"

    def _count(self, slot: Slot, groups: int, events: int) -> None:
        old = self.totals
        if left := old.groups + groups:
            partitioned = old.partitioned + (groups if slot.partition else 0)
            totals = Totals(self.leaf, self.stage, left, old.events + events, partitioned)
            self._step.put(TOTALS, self.prefix, totals)
        else:
            self._step.delete(TOTALS, self.prefix)


_EMPTY = Group()


def all_groups(step: Step, workflow: str) -> list[EventGroups]:
    """Those that hold events, including any of leaves that a deploy has just removed."""
    rows = step.scan(TOTALS, f"{workflow}/")
    return [EventGroups(step, workflow, totals.leaf, totals.stage) for _, totals in rows]


def _slot_text(slot: Slot) -> str:
    """Neither a key nor a partition holds a tab. The sign keeps any key within a scan's range."""
    return f"={slot.key or ''}\t{slot.partition or ''}"


def _parse_slot(text: str) -> Slot:
    key, _, partition = text[1:].partition("\t")
    return Slot(key or None, partition or None)
