"""Gives a topic's record to an asset's watchers, and updates the asset with what they return."""

import json
from pkgutil import resolve_name
from typing import Any

from headrace.airflow.load.watchers import options_of
from headrace.airflow.timetables import assets_of
from headrace.execution.context import Context
from headrace_events.messages.work import Event

_CREATE_TIME = 1  # Kafka's number for the kind of a timestamp


class _Message:
    """What an `apply_function` can read of confluent_kafka's Message."""

    def __init__(self, record: Event) -> None:
        self._record = record

    def value(self) -> bytes | None:
        return _as_bytes(self._record.data)

    def key(self) -> bytes | None:
        return _as_bytes(self._record.record_key)

    def headers(self) -> list[tuple[str, bytes | None]] | None:
        return [(name, _as_bytes(value)) for name, value in self._record.headers.items()] or None

    def topic(self) -> str:
        return self._record.name

    def partition(self) -> int | None:
        return self._record.position[0] if self._record.position else None

    def offset(self) -> int | None:
        return self._record.position[1] if self._record.position else None

    def timestamp(self) -> tuple[int, int]:
        return _CREATE_TIME, round(self._record.time.timestamp() * 1000)

    def error(self) -> None:
        return None


def update_asset(context: Context, dag: Any, name: str) -> None:
    for options in options_of(assets_of(dag)[name], dag):
        for record in context.events:
            is_watched = record.kind == "topic" and record.name in options["topics"]
            if is_watched and (payload := _payload_of(_Message(record), options)):
                context.emit(name, {"from_trigger": True, "payload": payload})


def _payload_of(message: _Message, options: dict[str, Any]) -> Any:
    if not options["apply_function"]:
        return (message.value() or b"").decode()
    function = resolve_name(options["apply_function"])
    return function(*options["apply_function_args"], message, **options["apply_function_kwargs"])


def _as_bytes(data: Any) -> bytes | None:
    """Headrace has read the record already, so what was not text is written again as JSON."""
    if data is None:
        return None
    return (data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)).encode()
