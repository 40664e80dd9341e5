"""The parts of one `.complete` or `.trailing` side, and which of them each window has.

A part's last version is a pending event until a run takes it, and a consumed one afterwards.
"""

from collections.abc import Iterator
from datetime import datetime
from itertools import islice

from msgspec import Struct

from headrace_events.messages.payloads import Payload
from headrace_events.messages.work import Event
from headrace_events.processor.step import Step, Table
from headrace_model.names import derive_id
from headrace_model.periods import Period
from headrace_model.roll_ups import Windows
from headrace_trigger.core.by_partition.pending_store import PendingStore

# Windows that are further than this from all others begin a new series, and nothing is missing.
_LONGEST_GAP = 100


class Span(Struct, frozen=True, array_like=True):
    """The starts of the first and the last window of a segment that has had a part."""

    first: datetime
    last: datetime


TALLIES = Table("roll-up-tally", str)  # workflow/side/window -> a bit for each part, in hexadecimal
SPANS = Table("roll-up-span", Span)  # workflow/side/segment


def side_id(source: str, windows: Windows) -> str:
    """The bits mean something else once a deploy has changed the asset's periods."""
    return derive_id(source, windows.part_calendar)


class RollUp:
    def __init__(self, step: Step, workflow: str, source: str, windows: Windows) -> None:
        self.windows = windows
        self._step = step
        self._source = source
        self._store = PendingStore(step, workflow)
        self._prefix = f"{workflow}/{side_id(source, windows)}/"

    def is_complete(self, window: Period) -> bool:
        return self._bits(window).bit_count() == self.windows.size(window)

    def is_empty(self, window: Period) -> bool:
        return not self._bits(window)

    def lacking(self, window: Period) -> list[Period]:
        bits = self._bits(window)
        return [it for place, it in enumerate(self.windows.parts(window)) if not bits >> place & 1]

    def has_pending(self, window: Period) -> bool:
        return any(self.is_pending(part) for part in self.windows.parts(window))

    def is_pending(self, part: Period) -> bool:
        return self._source in self._store.get(str(part)).batches

    def tally(self, part: Period) -> list[Period]:
        """Note whether the part is there now. Returns the windows that need it."""
        is_there, holding = self._payload(part) is not None, self.windows.holding(part)
        for window, place in holding:
            old = self._bits(window)
            bits = old | 1 << place if is_there else old & ~(1 << place)
            if old and not bits:
                self._step.delete(TALLIES, f"{self._prefix}{window}")
            elif bits != old:
                self._step.put(TALLIES, f"{self._prefix}{window}", f"{bits:x}")
        return [window for window, _ in holding]

    def payloads(self, window: Period) -> list[Payload]:
        """The last version of each part that is there, in order."""
        return list(filter(None, map(self._payload, self.windows.parts(window))))

    def take(self, window: Period) -> list[Event]:
        """The last version of each part, in order. One that another run took is only cited."""
        parts = self.windows.parts(window)
        payloads = self.payloads(window)
        self._step.unpack_all(payloads)  # so that all blobs are fetched at once
        events: list[Event] = []
        for part, payload in zip(parts, payloads, strict=True):
            if taken := self._store.take(name := str(part), self._source):
                self._store.set_consumed(name, self._source, payload)
            events += taken or self._store.cite(payload)
        return events

    def recount(self, window: Period) -> bool:
        """Whether it is truly complete. A side may be deployed again while half forgotten."""
        absent = [part for part in self.windows.parts(window) if self._payload(part) is None]
        for part in absent:
            self.tally(part)
        return not absent

    def extend_span(self, window: Period) -> list[Period]:
        """Returns the windows that were passed over, between this one and the others."""
        key, calendar = f"{self._prefix}{window.segment or ''}", self.windows.calendar
        old = self._step.get(SPANS, key)
        if old and old.first <= window.start <= old.last:
            return []
        old = old or Span(window.start, window.start)
        self._step.put(SPANS, key, Span(min(old.first, window.start), max(old.last, window.start)))
        if window.start > old.last:
            between = calendar.touching(old.last, window.start, window.segment)
        else:
            between = calendar.touching(window.start, old.first, window.segment)
        passed = list(islice(between, 1, _LONGEST_GAP + 2))
        return passed if len(passed) <= _LONGEST_GAP else []

    def next_windows(self) -> Iterator[Period]:
        """For each segment, the window that is expected to complete next."""
        for key, span in self._step.scan(SPANS, self._prefix):
            last = self.windows.calendar.holding(span.last, key.removeprefix(self._prefix) or None)
            yield last.next() if self.is_complete(last) else last

    def _payload(self, part: Period) -> Payload | None:
        pending = next(self._store.payloads(name := str(part), self._source), None)
        return pending or self._store.consumed(name, self._source)

    def _bits(self, window: Period) -> int:
        return int(self._step.get(TALLIES, f"{self._prefix}{window}") or "0", 16)
