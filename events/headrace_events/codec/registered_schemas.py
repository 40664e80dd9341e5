"""Schemas from a registry: how a record names one, and how its body then becomes JSON data."""

import io
import json
import math
from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from datetime import date, time
from decimal import Decimal
from typing import Any, TypeAlias
from uuid import UUID

import fastavro
import msgspec

from headrace_model.errors import BadValue

SchemaId: TypeAlias = int | UUID
BodyReader: TypeAlias = Callable[[bytes], Any]  # raises BadValue
# A missing schema is noted with whether it was optional, as it is for a key but not for a value.
SchemaKey: TypeAlias = SchemaId | tuple[SchemaId, bool]
Schemas: TypeAlias = Mapping[SchemaKey, BodyReader]

KEY_SCHEMA_HEADER = "__key_schema_id"
VALUE_SCHEMA_HEADER = "__value_schema_id"
_ID_END = 5
_GUID_END = 17
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def unframe(raw: bytes, header: bytes | None) -> tuple[SchemaId, bytes] | None:
    """The schema's id and the body, if this is in one of Confluent's framings."""
    if header is not None:
        if header[:1] == b"\x01" and len(header) >= _GUID_END:
            return UUID(bytes=header[1:_GUID_END]), raw
        if header[:1] == b"\x00" and len(header) >= _ID_END:
            return int.from_bytes(header[1:_ID_END]), raw
        raise BadValue(f"The record's schema id header, {header[:20].hex()}, is no id or GUID.")
    # Registries count from 1, so four more zeros are some other binary data.
    if raw[:1] == b"\x00" and len(raw) >= _ID_END and (id := int.from_bytes(raw[1:_ID_END])):
        return id, raw[_ID_END:]
    return None


def frame(id: int, body: bytes) -> bytes:
    return id.to_bytes(_ID_END) + body


def reader_for(id: SchemaId, kind: str, text: str, references: Sequence[str] = ()) -> BodyReader:
    """`references` are the texts of the schemas that it uses, each after those that it uses."""
    if kind == "JSON":
        return _read_json
    if kind != "AVRO":
        return refusing(
            f"The record is {kind.title()} (schema {id}), which Headrace cannot read. "
            "Copy the topic to one in Avro or JSON, and listen to that."
        )
    named: dict[str, Any] = {}
    try:
        for each in references:
            fastavro.parse_schema(json.loads(each), named, _ignore_default_error=True)
        # Only a record keeps the types that it refers to, and wrapping a value adds no bytes.
        field = {"name": "it", "type": json.loads(text)}
        wrapper = {"type": "record", "name": "_Body", "fields": [field]}
        # Registries accept defaults of the wrong type, and reading needs no default.
        parsed = fastavro.parse_schema(wrapper, named, _ignore_default_error=True)
    except Exception as error:  # fastavro raises whatever the text happens to cause
        return refusing(f"The registry's schema {id} is not valid Avro: {error!r}")
    if field["type"] in ("bytes", {"type": "bytes"}):  # Confluent writes these with no length
        return _plain
    return lambda body: _read_avro(body, id, parsed)


def refusing(reason: str) -> BodyReader:
    def refuse(body: bytes) -> Any:
        raise BadValue(reason)

    return refuse


def _read_json(body: bytes) -> Any:
    try:
        return msgspec.json.decode(body)
    except (ValueError, RecursionError) as error:
        raise BadValue(f"The record has a JSON Schema, but is not JSON: {error}.") from None


def _read_avro(body: bytes, id: SchemaId, schema: Any) -> Any:
    stream = io.BytesIO(body)
    try:
        wrapped: Any = fastavro.schemaless_reader(stream, schema, None)
        if stream.tell() == len(body):
            return _plain(wrapped["it"])
        problem = f"{len(body) - stream.tell()} bytes are left over"
    except Exception as error:  # fastavro raises whatever the garbage happens to cause
        problem = repr(error)
    raise BadValue(
        f"The record cannot be read with the Avro schema {id}: {problem}. "
        "Check that schema_registry is the registry that its producer uses."
    )


def _plain(value: Any) -> Any:
    """JSON data, with text for whatever JSON would round or cannot hold."""
    kind = type(value)
    if kind is str or kind is int or kind is bool or value is None:
        return value
    if kind is dict:
        return {name: _plain(each) for name, each in value.items()}
    if kind is float:
        return value if math.isfinite(value) else _NOT_FINITE[str(value)]
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, bytes):
        return b64encode(value).decode()
    if isinstance(value, Decimal):
        return f"{value:f}"
    return value.isoformat() if isinstance(value, date | time) else str(value)
