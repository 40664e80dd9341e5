"""Cuts what a source yields into batches, each of which is accepted whole or not at all."""

import time
from collections.abc import Iterable
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from headrace.execution.polling import Found, Passed
from headrace_model import limits
from headrace_model.errors import BadValue
from headrace_model.names import require_label
from headrace_model.values import to_json

# A batch ends at the first chance past any of these.
_ENOUGH_EVENTS = 100
_ENOUGH_BYTES = 64 * limits.KIB
_ENOUGH_SECONDS = 5
_MOST_BYTES = 512 * limits.KIB  # it travels as one record
_CURSOR_BYTES = 16 * limits.KIB


class Question(Struct):
    kind: str
    config: str
    cursor: Any
    since: datetime
    secret: str | None
    seconds: float


class Batch(Struct):
    cursor: Any = None
    events: list[tuple[Any, str | None]] = []  # the data and the partition of each
    has_more: bool = False
    error: str | None = None


def take_batch(items: Iterable[object], start: Any) -> Batch:
    """It ends only where the cursor changes, or the rest of those that share one would be lost."""
    batch, size, began = Batch(start), 0, time.monotonic()
    for item in items:
        if not isinstance(item, Found | Passed):
            raise BadValue(f"A source must yield Found or Passed, not {item!r:.60}.")
        cursor = msgspec.json.decode(to_json(item.cursor, "A cursor", _CURSOR_BYTES))
        is_enough = len(batch.events) >= _ENOUGH_EVENTS or size >= _ENOUGH_BYTES
        is_late = batch.cursor != start and time.monotonic() - began > _ENOUGH_SECONDS
        if cursor != batch.cursor and (is_enough or is_late):
            return Batch(batch.cursor, batch.events, has_more=True)
        batch.cursor = cursor
        if isinstance(item, Found):
            event = _event(item, cursor, start)
            batch.events.append(event)
            size += len(msgspec.json.encode(event))
            limits.require_size("The set of events with one cursor", size, _MOST_BYTES)
    if batch.events and batch.cursor == start:
        raise BadValue("The source went back to the cursor that it was given, so it would repeat.")
    return batch


def _event(found: Found, cursor: Any, start: Any) -> tuple[Any, str | None]:
    if cursor == start:
        raise BadValue(
            f"The source gave an event with the cursor that it was given, {start!r:.80}, so that "
            "event would fire for ever. It must give only what follows that cursor."
        )
    data = {} if found.data is None else found.data
    json = to_json(data, "The data of an event", limits.EVENT_DATA_BYTES)
    partition = None if found.partition is None else require_label("A partition", found.partition)
    return msgspec.json.decode(json), partition
