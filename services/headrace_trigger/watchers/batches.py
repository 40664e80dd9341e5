"""Calls a source, and cuts what it yields into batches that are accepted whole or not at all."""

import json
import time
from collections.abc import Awaitable, Callable, Iterable
from copy import deepcopy
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import Struct

from headrace.execution.polling import Found, Passed, Poll, Postponed, find_source
from headrace_model import limits
from headrace_model.errors import BadValue, HeadraceError
from headrace_model.names import require_label
from headrace_model.values import to_json

# A batch ends at the first chance past any of these.
_ENOUGH_EVENTS = 100
_ENOUGH_BYTES = 64 * limits.KIB
_ENOUGH_SECONDS = 5
_MOST_BYTES = 512 * limits.KIB  # it travels as one record
_CURSOR_BYTES = 16 * limits.KIB
_LONGEST_ERROR = 10_000


class Request(Struct):
    kind: str
    config: str
    cursor: Any
    since: datetime
    fired_at: datetime | None


class Batch(Struct):
    cursor: Any = None
    events: list[tuple[Any, str | None]] = []  # the data and the partition of each
    has_more: bool = False
    postponed: Postponed | None = None
    error: str | None = None


PollFunction = Callable[[Request], Awaitable[Batch]]


class Poller:
    """Calls one source, in a thread or a process, and keeps its connection between polls."""

    def __init__(self) -> None:
        self._connection: Any = None

    def poll(self, request: Request, secret: str | None) -> Batch:
        config, cursor = json.loads(request.config), deepcopy(request.cursor)  # it may change them
        asked = Poll(config, cursor, request.since, secret, request.fired_at, self._reuse)
        try:
            return take_batch(find_source(request.kind).poll(asked) or (), request.cursor)
        except Exception as error:
            return Batch(error=describe_error(error)[:_LONGEST_ERROR] or "It failed.")

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()

    def _reuse(self, connect: Callable[[], Any]) -> Any:
        if self._connection is None:
            self._connection = connect()
        return self._connection


def describe_error(error: Exception) -> str:
    text = str(error) if isinstance(error, HeadraceError) else f"{type(error).__name__}: {error}"
    return text.encode(errors="replace").decode()


def take_batch(items: Iterable[object], start: Any) -> Batch:
    """A batch ends only where the cursor changes, so that events that share one stay together."""
    batch, size, began = Batch(start), 0, time.monotonic()
    for item in items:
        if not isinstance(item, Found | Passed | Postponed):
            raise BadValue(f"A source must yield Found or Passed, not {item!r:.60}.")
        cursor = msgspec.json.decode(to_json(item.cursor, "A cursor", _CURSOR_BYTES))
        if isinstance(item, Postponed):
            batch.postponed = Postponed(cursor, item.until.astimezone(UTC))
            break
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
    encoded = to_json(data, "The data of an event", limits.EVENT_DATA_BYTES)
    partition = None if found.partition is None else require_label("A partition", found.partition)
    return msgspec.json.decode(encoded), partition
