"""What a pure core reads and writes while it handles one event.

A core is `(state, event, now) -> (state changes, messages, timers)`. A Step is both sides of
that arrow: it reads like a store, but only collects what is written to it.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from itertools import groupby
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import msgspec

from headrace_events.clock import Jump
from headrace_events.messages.base import Message
from headrace_events.messages.operations import Action, Reply, Request
from headrace_events.messages.payloads import Blob, Payload, digest_of
from headrace_events.messages.public import DeadLetter
from headrace_events.records import Partition, Positions, Record
from headrace_model import limits
from headrace_model.names import derive_id

Row = TypeVar("Row")

# As a due time: once the inputs already read are handled, without waiting to catch up.
SOON = datetime.min.replace(tzinfo=UTC)


class Table(Generic[Row]):
    """One kind of state. Rows must be immutable, as a failed step is simply thrown away."""

    def __init__(self, name: str, row: type[Row]) -> None:
        self.prefix = f"{name}/"
        self.decode: Callable[[bytes], Row] = msgspec.json.Decoder(row).decode


class Index(Generic[Row]):
    """Like a Table, but only in memory. A core that is made anew fills it again from the state."""


class AtTimeOfDay(msgspec.Struct, frozen=True):
    """The event of a timer that is due when the clock shows its time, however it got there."""


class Timer(NamedTuple):
    due: datetime
    event: Any
    is_stored: bool

    @property
    def is_duration(self) -> bool:
        """If so, it keeps the time that it has left when the clock jumps."""
        return self.due != SOON and not isinstance(self.event, AtTimeOfDay)


class Origin(NamedTuple):
    partition: Partition
    offset: int
    appended_at: float = 0  # by the clock of whoever wrote it
    rewound_at: datetime | None = None  # when its partition was last found to have lost records


class BlobsNeeded(Exception):
    """The step is to be tried again once these are fetched and stored."""

    def __init__(self, fetch: Sequence[Blob] = (), store: Sequence[bytes] = ()) -> None:
        self.fetch = fetch
        self.store = store


class Memory(Protocol):
    """State as earlier steps left it, and the blobs that are loaded."""

    fetched: dict[str, bytes]
    stored: dict[str, Blob]
    clock_offset: timedelta
    indexes: defaultdict[Index[Any], dict[str, Any]]

    def get(self, key: str, decode: Callable[[bytes], Row]) -> Row | None: ...
    def timer(self, name: str) -> Timer | None: ...
    def keys(self, prefix: str, start: str) -> Iterator[str]: ...
    def record(self, message: Message) -> Record: ...


class Step:
    def __init__(self, memory: Memory, now: datetime, origin: Origin | None = None) -> None:
        self.now = now
        self.origin = origin  # where the event was read, unless it is a timer
        self.writes: dict[str, Any] = {}
        self.index_writes: defaultdict[Index[Any], dict[str, Any]] = defaultdict(dict)
        self.messages: list[Message] = []
        self.timers: dict[str, Timer | None] = {}
        self.to_store: dict[str, bytes] = {}
        self.on_accept: list[Callable[[], None]] = []
        self._memory = memory

    @property
    def clock_offset(self) -> timedelta:
        """What to add to a time by the clock, to have steady time."""
        return self._memory.clock_offset

    @property
    def steady(self) -> datetime:
        """Now, with the clock's jumps taken out. Store this to measure a duration from it."""
        return self.now + self._memory.clock_offset

    def get(self, table: Table[Row], key: str) -> Row | None:
        key = table.prefix + key
        return self.writes[key] if key in self.writes else self._memory.get(key, table.decode)

    def require(self, table: Table[Row], key: str) -> Row:
        if (row := self.get(table, key)) is None:
            raise LookupError(f"The state has no {table.prefix}{key}.")
        return row

    def scan(
        self, table: Table[Row], prefix: str = "", start: str = ""
    ) -> Iterator[tuple[str, Row]]:
        """Rows in key order, from the key `start` on."""
        prefix, start = table.prefix + prefix, table.prefix + start
        own = sorted(key for key in self.writes if key.startswith(prefix) and key >= start)
        for full_key, _ in groupby(heapq.merge(self._memory.keys(prefix, start), own)):
            key = full_key.removeprefix(table.prefix)
            if (row := self.get(table, key)) is not None:
                yield key, row

    def put(self, table: Table[Row], key: str, row: Row) -> None:
        self.writes[table.prefix + key] = row

    def delete(self, table: Table[Any], key: str) -> None:
        self.writes[table.prefix + key] = None

    def look_up(self, index: Index[Row], key: str) -> Row | None:
        own = self.index_writes[index]
        row: Row | None = own[key] if key in own else self._memory.indexes[index].get(key)
        return row

    def set_index(self, index: Index[Row], key: str, row: Row | None) -> None:
        self.index_writes[index][key] = row

    def emit(self, message: Message) -> None:
        self.messages.append(message)

    def reply(self, request: Request, answer: object = None) -> None:
        self.emit(Reply(request.request, self.pack(msgspec.json.encode(answer))))

    def refuse(self, request: Request, why: str) -> None:
        self.emit(Reply(request.request, refusal=why))

    def audit(self, request: Request, verb: str, subject: str, detail: str | None = None) -> None:
        """Add the request to the audit trail, in the same transaction that carries it out."""
        workflow = request.workflow or None
        self.emit(Action(request.request, self.now, request.by, verb, subject, workflow, detail))

    def dead_letter(self, service: str, retry: Message, reason: str) -> None:
        """Give up on one part of an event, and go on. Replaying the letter publishes `retry`."""
        record = self._memory.record(retry)
        value = record.value or b""
        is_large = len(value) > limits.INLINE_BYTES
        letter = DeadLetter(
            id=derive_id(service, self.now, self.origin, len(self.messages), digest_of(value)),
            time=self.now,
            service=service,
            reason=reason,
            source_topic=record.partition.topic,
            source_partition=record.partition.number,
            value=None if is_large else value,
            value_blob=self._blob_of(value) if is_large else None,
        )
        self.emit(letter)

    def set_timer(self, name: str, due: datetime, event: object, *, stored: bool = True) -> None:
        """Have `event` handled once the inputs are read up to `due`. Replaces one so named."""
        self.timers[name] = Timer(due, event, stored)

    def timer(self, name: str) -> Timer | None:
        return self.timers[name] if name in self.timers else self._memory.timer(name)

    def due_time(self, name: str) -> datetime | None:
        return timer.due if (timer := self.timer(name)) else None

    def cancel_timer(self, name: str) -> None:
        self.timers[name] = None

    def then(self, action: Callable[[], None]) -> None:
        """Run `action` once this step is accepted. It is how a core updates its own indexes."""
        self.on_accept.append(action)

    def undo(self) -> None:
        """Forget all that this step has collected so far."""
        for collected in (self.writes, self.messages, self.timers, self.to_store, self.on_accept):
            collected.clear()
        self.index_writes.clear()

    def pack(
        self, json: bytes, inline_up_to: int = limits.INLINE_BYTES, digest: str | None = None
    ) -> Payload:
        if len(json) <= inline_up_to:
            return Payload(json.decode())
        return Payload(blob=self._blob_of(json, digest))

    def _blob_of(self, data: bytes, digest: str | None = None) -> Blob:
        digest = digest or digest_of(data)
        if digest in self._memory.stored:
            return self._memory.stored[digest]
        # The step goes on with a placeholder, so that all it must store is found in one pass.
        self.to_store[digest] = data
        return Blob("", digest, len(data), 0, 0)

    def unpack(self, payload: Payload) -> bytes:
        return self.unpack_all([payload])[0]

    def unpack_all(self, payloads: Sequence[Payload]) -> list[bytes]:
        available = self._memory.fetched | self.to_store if self.to_store else self._memory.fetched
        blobs = [each.blob for each in payloads if each.blob]
        if missing := [blob for blob in blobs if blob.digest not in available]:
            raise BlobsNeeded(fetch=missing)
        return [
            available[each.blob.digest] if each.blob else (each.json or "null").encode()
            for each in payloads
        ]


class Core:
    """A service's decisions. It is made from a Step, in which it may index the state."""

    def handle(self, step: Step, event: Any) -> None:
        raise NotImplementedError

    def ignores(self, topic: str, key: bytes | None) -> bool:
        """Whether a record is of no interest, so that it need not even be decoded."""
        return False

    def give_up(self, step: Step, event: Any, reason: str) -> None:
        """`handle` raised and the event is a dead letter: let whatever it concerned fail."""

    def on_clock_jump(self, step: Step, jump: Jump) -> None:
        """Timers that measure a duration have been moved already."""

    def consumed_by_others(self) -> Positions:
        """How far the topics that this service writes, and none owns, can be trimmed."""
        return {}
