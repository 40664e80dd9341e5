"""Holds the newest events of open batches in the order of their arrival, many keys to a row.

A row for each key would cost a random read and write for each event, once the keys are many.
Instead, memory has each batch's count and times, and the numbers of its entries in this log.
A row is deleted when no batch needs any of its entries.
"""

from collections import Counter
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from headrace_events.processor.step import Index, Step, Table
from headrace_model.limits import KIB
from headrace_trigger.core.group_rows import DUE, NO_EVENTS, TOTALS, Group, Window

# For each partition of the service. They bound its memory, and the time that `restore` takes.
MOST_BATCHES = 125_000
MOST_ROWS = 75_000
_MOST_ENTRIES_OF_BATCH = 8
_MOST_ENTRY_BYTES = 4 * KIB
_ROW_ENTRIES = 16
_ROW_BYTES = 4 * KIB


class Entry(Struct, frozen=True, array_like=True, gc=False):
    slot: str
    count: int
    events: msgspec.Raw
    window: Window | None  # if these events changed it


class _Use(Struct, frozen=True, gc=False):
    batches: int = 0
    rows: int = 0
    next_entry: int = 0
    row_bytes: int = 0  # of the newest row


LOG = Table("group-log", tuple[Entry, ...])  # prefix, then the row's number
_BATCHES = Index[Group]()  # prefix, slot
_NEEDED = Index[int]()  # how many entries of a row of LOG
_USE = Index[_Use]()  # it has one row
_UNUSED = _Use()


class BatchLog:
    """The part of the log that belongs to one leaf."""

    def __init__(self, step: Step, prefix: str) -> None:
        self._step, self._prefix = step, prefix

    @property
    def _use(self) -> _Use:
        return self._step.look_up(_USE, "") or _UNUSED

    @property
    def next_entry(self) -> int:
        return self._use.next_entry

    @property
    def has_room(self) -> bool:
        """For another batch."""
        return (use := self._use).batches < MOST_BATCHES and use.rows < MOST_ROWS

    def get(self, slot: str) -> Group | None:
        return self._step.look_up(_BATCHES, self._prefix + slot)

    def put(self, slot: str, group: Group | None) -> None:
        """Give a batch a state with no entries, or remove it."""
        step, use, old = self._step, self._use, self.get(slot)
        rows = use.rows
        for number in (old and old.entries) or ():
            key = self._row_key(number)
            needed = (step.look_up(_NEEDED, key) or 0) - 1
            step.set_index(_NEEDED, key, needed or None)
            if not needed:
                step.delete(LOG, key)
                rows -= 1
        step.set_index(_BATCHES, self._prefix + slot, group)
        batches = use.batches + (old is None) - (group is None)
        step.set_index(_USE, "", _Use(batches, rows, use.next_entry, use.row_bytes))

    def append(self, slot: str, old: Group, events: Sequence[bytes], window: Window) -> bool:
        """False if they do not fit, and so belong in a row of the batch's own."""
        step, use, size = self._step, self._use, sum(map(len, events))
        entries, number = old.entries or (), use.next_entry
        rows, row_bytes = use.rows, use.row_bytes
        if len(entries) == _MOST_ENTRIES_OF_BATCH or size > _MOST_ENTRY_BYTES or rows >= MOST_ROWS:
            return False
        needed = step.look_up(_NEEDED, key := self._row_key(number))
        row = step.require(LOG, key) if needed and row_bytes < _ROW_BYTES else ()
        if not row:
            number += -number % _ROW_ENTRIES
            key, needed, rows, row_bytes = self._row_key(number), 0, rows + 1, 0
        json = msgspec.Raw(b"[%b]" % b",".join(events))
        entry = Entry(slot, len(events), json, None if window is old.window else window)
        step.put(LOG, key, (*row, entry))
        step.set_index(_NEEDED, key, (needed or 0) + 1)
        step.set_index(_USE, "", _Use(use.batches, rows, number + 1, row_bytes + size))
        count, size = old.count + len(events), old.size + size
        group = Group(count, size, old.parts, NO_EVENTS, window, (*entries, number))
        step.set_index(_BATCHES, self._prefix + slot, group)
        return True

    def read(self, entries: Sequence[int]) -> list[bytes]:
        """The events of each, as JSON with no brackets."""
        rows = ((self._step.require(LOG, self._row_key(n)), n % _ROW_ENTRIES) for n in entries)
        return [bytes(row[place].events)[1:-1] for row, place in rows]

    def restore(self) -> None:
        step, prefix, use = self._step, self._prefix, self._use
        listed = {
            key.removeprefix(prefix).partition("/")[2]: (listing.since, listing.group)
            for key, listing in step.scan(DUE, prefix)
            if listing.group
        }
        end = max([use.next_entry, *(since for since, _ in listed.values())])
        needed = Counter[str]()
        for key, row in step.scan(LOG, prefix):
            first = int(key.removeprefix(prefix)) * _ROW_ENTRIES
            for number, entry in enumerate(row, first):
                if (found := listed.get(entry.slot)) and number >= found[0]:
                    listed[entry.slot] = found[0], _with_entry(found[1], number, entry)
                    needed[key] += 1
            end = max(end, first + _ROW_ENTRIES)
        for slot, (_, group) in listed.items():
            step.set_index(_BATCHES, prefix + slot, group)
        for key, count in needed.items():
            step.set_index(_NEEDED, key, count)
        end += -end % _ROW_ENTRIES
        step.set_index(_USE, "", _Use(use.batches + len(listed), use.rows + len(needed), end))

    def _row_key(self, entry: int) -> str:
        return f"{self._prefix}{entry // _ROW_ENTRIES:012}"


def restore(step: Step) -> None:
    for prefix, totals in step.scan(TOTALS):
        if totals.logged:
            BatchLog(step, prefix).restore()


def _with_entry(old: Group, number: int, entry: Entry) -> Group:
    size = old.size + len(entry.events) - entry.count - 1  # without commas and brackets
    window, entries = entry.window or old.window, (*(old.entries or ()), number)
    return Group(old.count + entry.count, size, old.parts, NO_EVENTS, window, entries)
