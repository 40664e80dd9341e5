"""Stores the events that wait under one key: in an open batch, or for the other side of an `&`.

A batch keeps its newest events in the batch log, if that has room when the batch opens. Any other
group is one row, which holds its newest events itself. In both cases older events move to rows of
their own, so that each write stays small. An empty group leaves nothing stored.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import TypeAlias

import msgspec
from msgspec.structs import replace

from headrace_events.messages.payloads import Payload
from headrace_events.messages.work import Event
from headrace_events.processor.step import Step
from headrace_model.limits import BATCH_BYTES, KIB
from headrace_model.names import derive_id
from headrace_trigger.core.by_key.batch_log import BatchLog
from headrace_trigger.core.by_key.group_rows import (
    DUE,
    GENERATIONS,
    GROUPS,
    PARTS,
    TOTALS,
    Addition,
    Group,
    Listing,
    Slot,
    Stage,
    Totals,
    Window,
)
from headrace_trigger.core.run_requests import unpack_events

_GROUPS_PER_STEP = 200
_NEWEST_BYTES = 1 * KIB
_PART_INLINE_BYTES = 256 * KIB  # a blob would make the whole step run twice
_EMPTY = Group()


class EventGroups:
    """The groups of one leaf at one stage."""

    def __init__(
        self, step: Step, workflow: str, leaf: str, stage: Stage, generation: int | None = None
    ) -> None:
        self.leaf, self.stage = leaf, stage
        self.prefix = f"{_prefix(step, workflow, generation)}{stage}/{derive_id(leaf)}/"
        self._step = step
        self._log = BatchLog(step, self.prefix)

    @property
    def totals(self) -> Totals:
        return self._step.get(TOTALS, self.prefix) or Totals(self.leaf, self.stage)

    def get(self, slot: Slot) -> Group | None:
        if group := self._log.get(text := slot.text):
            return group
        totals = self.totals
        return self._step.get(GROUPS, self.prefix + text) if totals.groups > totals.logged else None

    def scan(self, start: str = "") -> Iterator[tuple[Slot, Group]]:
        """In the order of `position`, from `start` on. For batches, the first due comes first."""
        if self.stage == "awaiting":
            yield from self._scan_rows(self.prefix, start)
            return
        for key, _ in self._step.scan(DUE, self.prefix, start):
            text = key.removeprefix(self.prefix).partition("/")[2]
            group = self._log.get(text) or self._step.require(GROUPS, self.prefix + text)
            yield Slot.parse(text), group

    def partitions_of(self, key: str | None) -> Iterator[str | None]:
        """Those in which the key awaits a partner."""
        return (slot.partition for slot, _ in self._scan_rows(self.prefix + Slot(key, None).text))

    def position(self, slot: Slot, group: Group) -> str:
        time = f"{group.window.listed.timestamp():020.6f}/" if group.window else ""
        return self.prefix + time + slot.text

    def append(self, *additions: Addition) -> None:
        """At most one for each slot."""
        to_log: list[Addition] = []
        for each in additions:
            slot, group, events, window = each
            if group is None:
                is_logged = window is not None and self._log.has_room
                self._count(slot, groups=1, is_logged=is_logged)
                if is_logged:
                    self._list_logged(slot, group := Group(window=window, entries=()))
            if events and group and group.entries is not None:
                to_log.append((slot, group, events, window))
            else:
                self._store(*each)
        for each in self._log.append(to_log) if to_log else ():
            self._store(*each)
        if added := sum(len(each[2]) for each in additions):
            totals = self.totals
            self._step.put(TOTALS, self.prefix, replace(totals, events=totals.events + added))

    def payloads(self, slot: Slot, group: Group) -> Iterator[Payload]:
        for number in range(group.parts):
            yield self._step.require(PARTS, self._part_key(slot, number))
        yield Payload(self._newest(group).decode())

    def read(self, slot: Slot, group: Group) -> list[Event]:
        return unpack_events(self._step, list(self.payloads(slot, group)))

    def take(self, slot: Slot, group: Group) -> list[Event]:
        events, is_logged = self.read(slot, group), group.entries is not None
        for number in range(group.parts):
            self._step.delete(PARTS, self._part_key(slot, number))
        if is_logged:
            self._log.put(slot.text, None)
        else:
            self._step.delete(GROUPS, self.prefix + slot.text)
        self._unlist(slot, group)
        self._count(slot, groups=-1, events=-group.count, is_logged=is_logged)
        return events

    def take_some(self, slot: Slot, group: Group, wanted: Callable[[Event], bool]) -> list[Event]:
        if not any(map(wanted, self.read(slot, group))):
            return []
        events = self.take(slot, group)
        if kept := [msgspec.json.encode(it) for it in events if not wanted(it)]:
            self.append((slot, None, kept, group.window))
        return list(filter(wanted, events))

    def _store(
        self, slot: Slot, old: Group | None, events: Sequence[bytes], window: Window | None
    ) -> None:
        """In the group's own rows, along with any events that it has in the batch log."""
        old = old or _EMPTY
        step, newest, parts = self._step, self._newest(old, events), old.parts
        is_logged = old.entries is not None
        is_listed = window and old.window and old.window.listed == window.listed
        if len(newest) > (len(b"[]") if is_logged else _NEWEST_BYTES):
            step.put(PARTS, self._part_key(slot, parts), step.pack(newest, _PART_INLINE_BYTES))
            parts, newest = parts + 1, b"[]"
        count, size = old.count + len(events), old.size + sum(map(len, events))
        if not is_listed:
            self._unlist(slot, old)
        if is_logged:
            self._list_logged(slot, Group(count, size, parts, window=window, entries=()))
            return
        group = Group(count, size, parts, msgspec.Raw(newest), window)
        step.put(GROUPS, self.prefix + slot.text, group)
        if window and not is_listed:
            step.put(DUE, self.position(slot, group), Listing())

    def _newest(self, group: Group, more: Sequence[bytes] = ()) -> bytes:
        own = self._log.read(group.entries) if group.entries else [bytes(group.newest)[1:-1]]
        return b"[%b]" % b",".join(filter(None, [*own, *more]))

    def _list_logged(self, slot: Slot, group: Group) -> None:
        self._log.put(slot.text, group)
        self._step.put(DUE, self.position(slot, group), Listing(group, self._log.next_entry))

    def _unlist(self, slot: Slot, group: Group) -> None:
        if group.window:
            self._step.delete(DUE, self.position(slot, group))

    def _scan_rows(self, prefix: str, start: str = "") -> Iterator[tuple[Slot, Group]]:
        for key, group in self._step.scan(GROUPS, prefix, start):
            yield Slot.parse(key.removeprefix(self.prefix)), group

    def _part_key(self, slot: Slot, number: int) -> str:
        return f"{self.prefix}{slot.text}\t{number}"

    def _count(self, slot: Slot, groups: int, events: int = 0, *, is_logged: bool) -> None:
        old = self.totals
        if left := old.groups + groups:
            partitioned = old.partitioned + (groups if slot.partition else 0)
            logged = old.logged + groups * is_logged
            totals = Totals(self.leaf, self.stage, left, old.events + events, partitioned, logged)
            self._step.put(TOTALS, self.prefix, totals)
        else:
            self._step.delete(TOTALS, self.prefix)


Found: TypeAlias = tuple[EventGroups, Slot, Group]


def all_groups(step: Step, workflow: str, generation: int | None = None) -> list[EventGroups]:
    """Those that hold events, including any of leaves that a deploy has just removed."""
    rows = step.scan(TOTALS, _prefix(step, workflow, generation))
    return [EventGroups(step, workflow, it.leaf, it.stage, generation) for _, it in rows]


def next_few(every: Sequence[EventGroups], start: str = "") -> list[Found]:
    """As many groups as one step may work on."""
    found, size = [], 0
    for each in islice(((it, *row) for it in every for row in it.scan(start)), _GROUPS_PER_STEP):
        found.append(each)
        if (size := size + each[2].size) > BATCH_BYTES:
            break
    return found


def _prefix(step: Step, workflow: str, generation: int | None) -> str:
    if generation is None:
        generation = step.get(GENERATIONS, workflow) or 0
    return f"{workflow}/{generation}/"
