"""Writes Avro a field at a time, so that a value which comes again is not encoded again.

A record's encoding is that of its fields, joined. From one message to the next most fields are
the same, and looking one up costs a tenth of what fastavro takes to write it.
"""

import io
from collections.abc import Callable
from datetime import UTC, datetime
from itertools import repeat
from operator import call
from typing import Any, TypeAlias

import fastavro
import msgspec

Write: TypeAlias = Callable[[Any], bytes]

_VALUES_KEPT = 1024
_LONGEST_KEPT = 1024
_LEFT_AS_THEY_ARE = (bytes, datetime)
_WRITERS: dict[str, Write] = {}  # by type, so that all fields of one share what is remembered


class _Remembered(dict[Any, bytes]):
    def __init__(self, write: Write) -> None:
        self._write = write

    def __missing__(self, value: Any) -> bytes:
        encoded = self._write(value)
        # Two local times that are an hour apart compare equal when the clocks go back.
        if len(encoded) <= _LONGEST_KEPT and getattr(value, "tzinfo", UTC) is UTC:
            if len(self) >= _VALUES_KEPT:
                self.clear()
            self[value] = encoded
        return encoded


def writer_of(record: Any, named: dict[str, Any]) -> Write:
    """For Structs of a parsed record schema, given the types that it names."""
    names = [field["name"] for field in record["fields"]]
    writers = [_writer_of_field(field["type"], named) for field in record["fields"]]
    return lambda struct: b"".join(map(call, writers, map(getattr, repeat(struct), names)))


def _writer_of_field(schema: Any, named: dict[str, Any]) -> Write:
    whole = _in_full(schema, named)
    if (key := repr(whole)) not in _WRITERS:
        is_record = isinstance(whole, dict) and whole["type"] == "record"
        write = writer_of(named[whole["name"]], named) if is_record else _by_fastavro(schema, named)
        hides_a_time = "logicalType" in key and ("'fields'" in key or "'items'" in key)
        _WRITERS[key] = write if hides_a_time else _Remembered(write).__getitem__
    return _WRITERS[key]


def _by_fastavro(schema: Any, named: dict[str, Any]) -> Write:
    # Only a record is parsed once and for all, and one adds no bytes to those of its field.
    alone = {"type": "record", "name": "Field", "fields": [{"name": "value", "type": schema}]}
    parsed = fastavro.parse_schema(alone, dict(named))

    def write(value: object) -> bytes:
        if type(value) is not str:
            value = msgspec.to_builtins(value, builtin_types=_LEFT_AS_THEY_ARE)
        buffer = io.BytesIO()
        fastavro.schemaless_writer(buffer, parsed, {"value": value}, disable_tuple_notation=True)
        return buffer.getvalue()

    return write


def _in_full(schema: Any, named: dict[str, Any]) -> Any:
    """With each name replaced by the type that it stands for."""
    match schema:
        case str() if schema in named:
            return _in_full(named[schema], named)
        case [*branches]:
            return [_in_full(branch, named) for branch in branches]
        case {"items": items}:
            return schema | {"items": _in_full(items, named)}
        case {"fields": fields}:
            return schema | {"fields": [f | {"type": _in_full(f["type"], named)} for f in fields]}
    return schema
