"""A core with its state and timers, and the transaction that its steps add up to. No I/O."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from operator import attrgetter
from typing import Any, TypeVar

import msgspec

from headrace_events.clock import ClockState, Jump, Reading
from headrace_events.codec.batches import Member, gather
from headrace_events.messages.base import Message
from headrace_events.messages.payloads import Blob
from headrace_events.processor.step import BlobsNeeded, Core, Index, Origin, Step, Timer
from headrace_events.processor.timers import Timers
from headrace_events.records import MAX_RECORD_BYTES, Record, StoredState
from headrace_model.bounded_cache import BoundedCache
from headrace_model.errors import BadValue
from headrace_model.limits import MIB

Row = TypeVar("Row")

_TRANSACTION_BYTES = 8 * MIB
_CACHE_BYTES = 2 * MIB  # enough for the rows of work in flight; the rest would only be held
_CACHE_ROW_OVERHEAD = 200
_BLOBS_REUSED_FOR = timedelta(minutes=1)
_TIMER_PREFIX = "timer/"
_CLOCK_KEY = "clock"
# How old the stored reading of the clock may get, beside other changes and with none.
_CLOCK_STORED_EVERY, _IDLE_CLOCK_STORED_EVERY = timedelta(seconds=1), timedelta(days=1)
_json = msgspec.json.Encoder().encode
_value_of = attrgetter("value")


@dataclass(slots=True)
class Transaction:
    encoded: list[Record | Member] = field(default_factory=list)  # one for each message
    changes: dict[str, bytes | None] = field(default_factory=dict)
    rows: dict[str, Any] = field(default_factory=dict)  # the changes to tables, not encoded
    messages: list[Message] = field(default_factory=list)
    size: int = 0

    def records(self) -> list[Record]:
        """What to commit, with the messages in batches."""
        return gather(self.encoded)


class StateMachine:
    def __init__(
        self,
        make_core: Callable[[Step], Core],
        timer_events: Any,
        state: StoredState,
        encode: Callable[[Message], Record | Member],
        reading: Reading,
    ) -> None:
        """`timer_events` is the union of the tagged Structs that the core stores in timers."""
        self.timers = Timers()
        self.pending = Transaction()
        self.fetched: dict[str, bytes] = {}
        self.stored: dict[str, Blob] = {}
        stored_clock = state.get(_CLOCK_KEY)
        self.clock = (
            msgspec.json.decode(stored_clock, type=ClockState)
            if stored_clock
            else ClockState(reading)
        )
        self.clock_offset = self.clock.offset
        self._clock_stored_at = self.clock.reading.time if stored_clock else None
        self._stored_since = now = self.clock.without_jump(reading)
        self._make_core = make_core
        self._state = state
        self._encode = encode
        self._cache = BoundedCache[str, Any](_CACHE_BYTES)  # of committed rows
        decode_timer = msgspec.json.Decoder(tuple[datetime, timer_events]).decode
        for key, value in state.scan(_TIMER_PREFIX):
            due, event = decode_timer(value)
            self.timers.set(key.removeprefix(_TIMER_PREFIX), Timer(due, event, is_stored=True))
        self.timers.move_durations(-self.clock_offset)  # they are stored in steady time
        self.restart_core(now)

    def follow_clock(self, reading: Reading) -> Jump | None:
        """Take up a new reading. If the clock has jumped, the core is yet to be told."""
        self.clock, jump = self.clock.after(reading)
        if jump:
            self.clock_offset = self.clock.offset
            self.timers.move_durations(jump.by)
            self._stored_since += jump.by
        if jump or (self._clock_stored_at and self._is_clock_older(_IDLE_CLOCK_STORED_EVERY)):
            self._store_clock()
        return jump

    def _is_clock_older(self, age: timedelta) -> bool:
        return not self._clock_stored_at or self.clock.reading.time - self._clock_stored_at > age

    def _store_clock(self) -> None:
        self.pending.changes[_CLOCK_KEY] = _json(self.clock)
        self._clock_stored_at = self.clock.reading.time

    def restart_core(self, now: datetime) -> None:
        """Make the core anew from the state, as its own indexes cannot be rolled back."""
        self.indexes = defaultdict[Index[Any], dict[str, Any]](dict)
        step = Step(self, now)
        self.core = self._make_core(step)
        self._accept(step)

    def step(
        self, decide: Callable[[Step], None], now: datetime, origin: Origin | None = None
    ) -> None:
        """Add one step to the pending transaction. If this raises, nothing was added."""
        # Pruning tells by a blob's age that no live run needs it, so old ones are not reused.
        if now - self._stored_since > _BLOBS_REUSED_FOR:
            self.stored, self._stored_since = {}, now
        step = Step(self, now, origin)
        decide(step)
        if step.to_store:
            raise BlobsNeeded(store=list(step.to_store.values()))
        if step.messages or step.writes or step.timers or step.on_accept or step.index_writes:
            self._accept(step)

    def store_clock_if_old(self) -> None:
        """Call before a commit, so that a later owner knows what the clock has shown."""
        if self._is_clock_older(_CLOCK_STORED_EVERY):
            self._store_clock()

    def is_full(self, most_entries: int) -> bool:
        pending = self.pending
        size = pending.size + sum(map(len, self.fetched.values())) if self.fetched else pending.size
        entries = len(pending.encoded) + len(pending.changes)
        return entries >= most_entries or size >= _TRANSACTION_BYTES

    def committed(self) -> None:
        if rows := self.pending.rows:
            size = sum(map(len, filter(None, self.pending.changes.values())))
            self._cache.put_all(rows, size // len(rows) + _CACHE_ROW_OVERHEAD)
        self.pending = Transaction()
        self.fetched.clear()

    def get(self, key: str, decode: Callable[[bytes], Row]) -> Row | None:
        rows = self.pending.rows if key in self.pending.rows else self._cache
        if key not in rows:
            value = self._state.get(key)
            weight = len(value or b"") + _CACHE_ROW_OVERHEAD
            self._cache.put(key, None if value is None else decode(value), weight)
        row: Row | None = rows[key]
        return row

    def timer(self, name: str) -> Timer | None:
        return self.timers.get(name)

    def keys(self, prefix: str, start: str) -> Iterator[str]:
        pending = sorted(k for k in self.pending.changes if k.startswith(prefix) and k >= start)
        return heapq.merge((key for key, _ in self._state.scan(prefix, start)), pending)

    def record(self, message: Message) -> Record:
        return gather([self._encode(message)])[0]

    def _accept(self, step: Step) -> None:
        # Whatever could make the commit fail is found here, where it costs only this one event.
        encoded = list(map(self._encode, step.messages))
        changes = {key: None if row is None else _json(row) for key, row in step.writes.items()}
        for name, timer in step.timers.items():
            if timer and timer.is_stored:
                is_moved = self.clock_offset and timer.is_duration
                due = timer.due + self.clock_offset if is_moved else timer.due
                changes[_TIMER_PREFIX + name] = _json((due, timer.event))
            elif (replaced := self.timers.get(name)) and replaced.is_stored:
                changes[_TIMER_PREFIX + name] = None
        values = [*filter(None, changes.values()), *filter(None, map(_value_of, encoded))]
        size = sum(map(len, values))
        if size > MAX_RECORD_BYTES and (largest := max(map(len, values))) > MAX_RECORD_BYTES:
            raise BadValue(f"It leads to a record of {largest:,} bytes, too large for the bus.")

        pending = self.pending
        pending.encoded += encoded
        pending.messages += step.messages
        pending.changes |= changes
        pending.size += size
        pending.rows |= step.writes
        for name, timer in step.timers.items():
            self.timers.set(name, timer)
        for index, rows in step.index_writes.items():
            kept = self.indexes[index]
            for key, row in rows.items():
                if row is None:
                    kept.pop(key, None)
                else:
                    kept[key] = row
        for action in step.on_accept:
            action()
