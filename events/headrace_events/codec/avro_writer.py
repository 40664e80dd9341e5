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

from headrace_model.bounded_cache import BoundedCache

Write: TypeAlias = Callable[[Any], bytes]

_CACHED_VALUES = 1024
_LONGEST_CACHED = 1024
_NATIVE_TYPES = (bytes, datetime)
_PLAIN_TYPES = {str, int, *_NATIVE_TYPES}  # fastavro takes these as they are
_WRITERS: dict[str, Write] = {}  # by type, so that all fields of one type share a cache


class _Encodings(BoundedCache[Any, bytes]):
    def __init__(self, write: Write) -> None:
        super().__init__(_CACHED_VALUES)
        self._write = write

    def __missing__(self, value: Any) -> bytes:
        encoded = self._write(value)
        # Two local times that are an hour apart compare equal when the clocks go back.
        if len(encoded) <= _LONGEST_CACHED and getattr(value, "tzinfo", UTC) is UTC:
            self.put(value, encoded)
        return encoded


def writer_of(record: Any, named: dict[str, Any]) -> Write:
    """For Structs of a parsed record schema, given the types that it names."""
    names = [field["name"] for field in record["fields"]]
    writers = [_writer_of_field(field["type"], named) for field in record["fields"]]
    return lambda struct: b"".join(map(call, writers, map(getattr, repeat(struct), names)))


def _writer_of_field(schema: Any, named: dict[str, Any]) -> Write:
    whole = _expanded(schema, named)
    if (key := repr(whole)) not in _WRITERS:
        is_record = isinstance(whole, dict) and whole["type"] == "record"
        write = writer_of(named[whole["name"]], named) if is_record else _by_fastavro(schema, named)
        has_nested_time = "logicalType" in key and ("'fields'" in key or "'items'" in key)
        _WRITERS[key] = write if has_nested_time else _Encodings(write).__getitem__
    return _WRITERS[key]


def _by_fastavro(schema: Any, named: dict[str, Any]) -> Write:
    # fastavro reuses a parsed schema only for a record, and wrapping the field adds no bytes.
    alone = {"type": "record", "name": "Field", "fields": [{"name": "value", "type": schema}]}
    parsed = fastavro.parse_schema(alone, dict(named))

    def write(value: object) -> bytes:
        if type(value) not in _PLAIN_TYPES:
            value = msgspec.to_builtins(value, builtin_types=_NATIVE_TYPES)
        buffer = io.BytesIO()
        fastavro.schemaless_writer(buffer, parsed, {"value": value}, disable_tuple_notation=True)
        return buffer.getvalue()

    return write


def _expanded(schema: Any, named: dict[str, Any]) -> Any:
    """With each name replaced by the type that it stands for."""
    match schema:
        case str() if schema in named:
            return _expanded(named[schema], named)
        case [*branches]:
            return [_expanded(branch, named) for branch in branches]
        case {"items": items}:
            return schema | {"items": _expanded(items, named)}
        case {"fields": fields}:
            return schema | {"fields": [f | {"type": _expanded(f["type"], named)} for f in fields]}
    return schema
