"""A record of a user's own topic, in whatever format, as JSON data. This does no I/O."""

import re
from base64 import b64decode, b64encode
from codecs import BOM_UTF8
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec

from headrace_events.codec import connect_json
from headrace_events.codec.registered_schemas import (
    KEY_SCHEMA_HEADER,
    VALUE_SCHEMA_HEADER,
    SchemaId,
    Schemas,
    unframe,
)
from headrace_model import values
from headrace_model.errors import BadValue

_GLUE = (b"\x03\x00", b"\x03\x05")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
# A log line such as "[INFO] started" or "[2026-01-01] started" is text.
_MEANT_AS_JSON = re.compile(r'\s*(\{|\[\s*[\[{"]|\[[\d\s,.-]*$)')
_decode_json = msgspec.json.Decoder().decode
_encode_json = msgspec.json.Encoder().encode


class UserRecord(msgspec.Struct, frozen=True, gc=False):
    data: Any
    json: bytes  # `data`, encoded
    key: Any
    headers: dict[str, str | None]
    id: str | None  # a CloudEvent's, which is unique only within headers["ce_source"]


class SchemaNeeded(Exception):
    """Give this to `SchemaRegistry.fetch`, and decode the record again."""

    def __init__(self, id: SchemaId, *, is_optional: bool) -> None:
        self.id = id
        self.is_optional = is_optional  # if so, only an outage is worth waiting for


def decode_record(
    key: bytes | None,
    value: bytes | None,
    headers: Iterable[tuple[str, bytes | None]],
    schemas: Schemas,
) -> UserRecord:
    """Raises SchemaNeeded, or BadValue for a record that can never be read."""
    key_schema = value_schema = None
    texts: dict[str, str | None] = {}
    for name, raw in headers:
        if name == KEY_SCHEMA_HEADER:
            key_schema = raw
        elif name == VALUE_SCHEMA_HEADER:
            value_schema = raw
        else:
            texts[name] = None if raw is None else raw.decode(errors="backslashreplace")
    content_type = (texts.get("content-type") or "").lower()
    if value is None:
        data, json = None, b"null"
    elif framed := unframe(value, value_schema):
        data = _read_framed(*framed, schemas)
        json = values.to_json(data, "The record") if _may_be_deep(value) else _encode_json(data)
    else:
        data, json = decode_body(value, content_type)
        if connect_json.is_wrapped(data):
            json = _encode_json(data := connect_json.unwrap(data, value))
    if content_type.startswith("application/cloudevents") and value is not None:
        json = _encode_json(data := _open_cloud_event(data, texts))
    key_data = None if key is None else _decode_key(key, key_schema, schemas)
    return UserRecord(data, json, key_data, texts, texts.get("ce_id") or None)


def decode_body(raw: bytes, content_type: str, what: str = "The record") -> tuple[Any, bytes]:
    """JSON or plain text, as data and as JSON. `content_type` is in lower case, or empty."""
    raw = raw.removeprefix(BOM_UTF8)
    problem = None
    if not content_type.startswith("text/") or "json" in content_type:
        try:
            data = _decode_json(raw)
        except (ValueError, RecursionError) as error:
            problem = error
        else:
            return data, values.to_json(data, what) if _may_be_deep(raw) else raw
    text = _as_text(raw)
    if text is None and raw.startswith(_GLUE):
        raise BadValue(
            f"{what} is in the framing of AWS Glue's schema registry, which Headrace cannot read. "
            "Send JSON, or Avro in Confluent's framing."
        )
    if text is None:
        raise BadValue(
            f"{what} is binary data, or text that is not UTF-8: it starts with {raw[:8].hex(' ')}. "
            "Send JSON or text in UTF-8."
        )
    if problem and text and ("json" in content_type or _MEANT_AS_JSON.match(text)):
        raise BadValue(
            f"{what} is not valid JSON: {problem}. "
            "Correct its sender, or if it is text, send it with the content-type text/plain."
        )
    return text, _encode_json(text)


def _may_be_deep(raw: bytes) -> bool:
    """Data that only just fits on the stack here would overflow it in a later step."""
    return len(raw) > values.DEEPEST and raw.count(b"[") + raw.count(b"{") > values.DEEPEST


def _as_text(raw: bytes) -> str | None:
    try:
        text = raw.decode()
    except UnicodeDecodeError:
        return None
    return text if text.isprintable() or not _CONTROL_CHARACTER.search(text) else None


def _read_framed(id: SchemaId, body: bytes, schemas: Schemas, *, is_key: bool = False) -> Any:
    if (read := schemas.get(id) or schemas.get((id, is_key))) is None:
        raise SchemaNeeded(id, is_optional=is_key)
    return read(body)


def _decode_key(raw: bytes, header: bytes | None, schemas: Schemas) -> Any:
    """Any bytes will do for a key, so none makes its record unreadable."""
    try:
        if framed := unframe(raw, header):
            return _read_framed(*framed, schemas, is_key=True)
        if raw.startswith((b"{", b"[", b'"')):  # digits stay text, as most producers mean them
            data, _ = decode_body(raw, "")
            return connect_json.unwrap(data, raw) if connect_json.is_wrapped(data) else data
    except BadValue:
        pass
    text = _as_text(raw)
    return b64encode(raw).decode() if text is None else text


def _open_cloud_event(event: Any, headers: dict[str, str | None]) -> Any:
    """Its data. Its attributes are added to `headers`, where the binary mode has them."""
    if type(event) is not dict or "specversion" not in event:
        raise BadValue(
            f"The record's content-type is {headers['content-type']}, but it is not one CloudEvent "
            "in JSON. Send each event as a record of its own, with its specversion."
        )
    data, encoded = event.pop("data", None), event.pop("data_base64", None)
    content_type = headers["content-type"] = str(event.pop("datacontenttype", "application/json"))
    for name, value in event.items():
        if value is not None:
            headers[f"ce_{name}"] = value if type(value) is str else _encode_json(value).decode()
    if encoded is None:
        return data
    with suppress(ValueError, TypeError, BadValue):
        return decode_body(b64decode(encoded, validate=True), content_type.lower())[0]
    return encoded  # binary data stays base64, as it does in Avro
