"""Holds the newest events of open batches in the order of their arrival, many keys to a row.

A row for each key would cost a random read and write for each event, once the keys are many.
Instead, memory has each batch's count and times, and the numbers of its entries in this log.
A row is deleted when no batch needs any of its entries.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

import msgspec
from msgspec import Struct

from headrace_events.processor.step import Index, Step, Table
from headrace_model.limits import KIB
from headrace_trigger.core.by_key.group_rows import DUE, NO_EVENTS, TOTALS, Addition, Group, Window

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

    def append(self, additions: Iterable[Addition]) -> list[Addition]:
        """Gives those that do not fit, and so belong in a row of their batch's own."""
        step, use, left = self._step, self._use, []
        number, rows, row_bytes = use.next_entry, use.rows, use.row_bytes
        key, batches = self._row_key(number), step.index_writes[_BATCHES]
        row = list(step.require(LOG, key)) if step.look_up(_NEEDED, key) else []
        written, before = {key: row}, {key: len(row)}
        for each in additions:
            slot, old, events, window = each
            assert old
            size, entries = sum(map(len, events)), old.entries or ()
            is_full = len(entries) == _MOST_ENTRIES_OF_BATCH
            if is_full or size > _MOST_ENTRY_BYTES or rows >= MOST_ROWS:
                left.append(each)
                continue
            if not 0 < len(row) < _ROW_ENTRIES or row_bytes >= _ROW_BYTES:
                number += -number % _ROW_ENTRIES
                row = written[self._row_key(number)] = []
                rows, row_bytes = rows + 1, 0
            json, text = msgspec.Raw(b"[%b]" % b",".join(events)), slot.text
            row.append(Entry(text, len(events), json, None if window is old.window else window))
            count, entries = old.count + len(events), (*entries, number)
            group = Group(count, old.size + size, old.parts, NO_EVENTS, window, entries)
            batches[self._prefix + text] = group
            number, row_bytes = number + 1, row_bytes + size
        for key, row in written.items():
            if added := len(row) - before.get(key, 0):
                step.put(LOG, key, tuple(row))
                step.set_index(_NEEDED, key, (step.look_up(_NEEDED, key) or 0) + added)
        step.set_index(_USE, "", _Use(use.batches, rows, number, row_bytes))
        return left

    def read(self, entries: Sequence[int]) -> list[bytes]:
        """The events of each, as JSON with no brackets."""
        return [
            bytes(self._step.require(LOG, self._row_key(n))[n % _ROW_ENTRIES].events)[1:-1]
            for n in entries
        ]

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
