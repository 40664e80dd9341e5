"""Messages to bytes and back: Avro single-object encoding, with CloudEvents headers.

Public messages may also be JSON, or in Confluent's framing, which is read with no registry.
Internal ones may be in a batch, which is one Avro record: see `batches.py`.
"""

import io
import json
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib import resources
from typing import Any, NamedTuple

import fastavro
import msgspec
from fastavro.schema import fingerprint, to_parsing_canonical_form
from msgspec.structs import replace

from headrace_events import topics
from headrace_events.codec.registered_schemas import VALUE_SCHEMA_HEADER, SchemaId, frame, unframe
from headrace_events.messages import (  # noqa: F401
    attempts,
    back_pressure,
    backfills,
    notifier_inbox,
    operations,
    public,
    runs,
    storage,
    trigger_inbox,
)
from headrace_events.messages.base import MESSAGE_TYPES, Message
from headrace_events.messages.cause import Cause
from headrace_events.messages.earlier_versions import STORED_AS, StoredTaskReady
from headrace_events.messages.field_names import probably_meant
from headrace_events.messages.public import Alert, AssetUpdate, RunStatus, TaskStatus
from headrace_events.records import Delivery, Headers
from headrace_model.errors import BadValue, NewerFormat

FINGERPRINT_HEADER = "headrace_schema"
CAUSE_HEADER = "headrace_cause"
_MARKER = b"\xc3\x01"
_HEADER_BYTES = len(_MARKER) + 8
PUBLIC_TYPES: dict[str, type[Message]] = {
    kind.topic.name: kind for kind in (AssetUpdate, RunStatus, TaskStatus, Alert)
}
BATCH_SCHEMA = "batch.v1.avsc"  # the only schema that is not a message's
_decode_cause = msgspec.json.Decoder(Cause).decode


class _Schema(NamedTuple):
    kind: type[Message]
    header: bytes
    parsed: Any
    stored_as: type[StoredTaskReady] | None
    text: str


@cache
def _files() -> list[tuple[type[Message], str, str]]:
    """The kind, name and text of every message's schemas, oldest first."""
    folder = resources.files("headrace_schemas")
    files = [it for it in folder.iterdir() if ".avsc" in it.name and it.name != BATCH_SCHEMA]
    files.sort(key=lambda file: int(file.name.split(".")[1].removeprefix("v")))
    texts = {file.name: file.read_text("utf-8") for file in files}
    return [(MESSAGE_TYPES[json.loads(text)["name"]], name, text) for name, text in texts.items()]


@cache
def _schemas_on(topic: str) -> dict[bytes, _Schema]:
    """By header. Working out those of all topics would cost each command 25 ms."""
    schemas = {}
    for kind, name, text in _files():
        if kind.topic.name == topic:
            header, parsed = _header_of(schema := json.loads(text)), fastavro.parse_schema(schema)
            schemas[header] = _Schema(kind, header, parsed, STORED_AS.get(name), text)
    return schemas


@cache
def _newest(kind: type[Message]) -> _Schema:
    return next(it for it in reversed(_schemas_on(kind.topic.name).values()) if it.kind is kind)


@cache
def _batch_schema() -> tuple[bytes, Any]:
    schema = json.loads((resources.files("headrace_schemas") / BATCH_SCHEMA).read_bytes())
    return _header_of(schema), fastavro.parse_schema(schema)


def _header_of(schema: Any) -> bytes:
    # fastavro's hex digits are already in the little-endian order that the header wants.
    return _MARKER + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))


def to_avro(message: Message) -> bytes:
    schema, buffer = _newest(type(message)), io.BytesIO()
    buffer.write(schema.header)
    fields = msgspec.to_builtins(message, builtin_types=(bytes, datetime))
    fastavro.schemaless_writer(buffer, schema.parsed, fields, disable_tuple_notation=True)
    return buffer.getvalue()


def to_batch(kind: type[Message], members: Iterable[bytes]) -> bytes:
    """Each of `members` is a message as MessagePack."""
    return _batch_of(_newest(kind).header[len(_MARKER) :], map(msgspec.Raw, members))


def _batch_of(fingerprint: bytes, members: Iterable[msgspec.Raw]) -> bytes:
    (header, schema), buffer = _batch_schema(), io.BytesIO()
    buffer.write(header)
    fields = {"fingerprint": fingerprint, "members": msgspec.msgpack.encode(list(members))}
    fastavro.schemaless_writer(buffer, schema, fields)
    return buffer.getvalue()


def text_of(kind: type[Message]) -> str:
    return _newest(kind).text


def to_confluent(message: Message, id: int) -> tuple[bytes, Headers]:
    """The header names the schema for our own readers, as the id does for all others."""
    value = to_avro(message)
    named = FINGERPRINT_HEADER, value[len(_MARKER) : _HEADER_BYTES].hex().encode()
    return frame(id, value[_HEADER_BYTES:]), [named]


def to_json(message: Message) -> bytes:
    fields = msgspec.structs.asdict(message)
    fields.pop("cause", None)  # it goes in a header
    for name in message.json_fields:
        fields[name] = fields[name] and msgspec.Raw(fields[name])
    return msgspec.json.encode(fields)


def headers(message: Message, source: str, content_type: str) -> Headers:
    """CloudEvents 1.0, in Kafka's binary content mode."""
    time = getattr(message, "time", None) or datetime.now(UTC)
    return [
        *_headers_of_kind(type(message), source, content_type),
        ("ce_id", _event_id(message).encode()),
        ("ce_time", time.isoformat().encode()),
        *cause_header(message),
    ]


def cause_header(message: Message) -> Headers:
    cause = message.cause if isinstance(message, AssetUpdate) else None
    return [(CAUSE_HEADER, msgspec.json.encode(cause))] if cause else []


@cache
def _headers_of_kind(kind: type[Message], source: str, content_type: str) -> Headers:
    return (
        ("content-type", content_type.encode()),
        ("ce_specversion", b"1.0"),
        ("ce_type", f"headrace.{kind.__name__}".encode()),
        ("ce_source", source.encode()),
    )


def _event_id(message: Message) -> str:
    # An update's own id is unique only within its asset, so it will not do.
    own = None if isinstance(message, AssetUpdate) else getattr(message, "id", None)
    return own or secrets.token_hex(8)


def decode_all(delivery: Delivery) -> list[Message]:
    """The members of a batch, or the one message of any other record. Raises as `decode` does."""
    if not (batch := _batch_in(delivery)):
        return [decode(delivery)]
    kind = _schema_for(delivery.partition.topic, _MARKER + batch[0]).kind
    try:
        return _members_decoder(kind)(batch[1])
    except (ValueError, OverflowError, RecursionError) as error:
        raise BadValue(f"The record is not a valid {kind.__name__}: {error!r}") from None


def split(delivery: Delivery) -> list[Delivery]:
    """A record for each member of a batch, valid or not. What cannot be split is kept whole."""
    with suppress(BadValue, ValueError, RecursionError):
        if batch := _batch_in(delivery):
            members = msgspec.msgpack.decode(batch[1], type=list[msgspec.Raw])
            return [delivery._replace(value=_batch_of(batch[0], [each])) for each in members]
    return [delivery]


def _batch_in(delivery: Delivery) -> tuple[bytes, bytes] | None:
    """The fingerprint and the members."""
    (header, schema), value = _batch_schema(), delivery.value or b""
    if delivery.partition.topic not in topics.INTERNAL or not value.startswith(header):
        return None
    try:
        fields: Any = fastavro.schemaless_reader(io.BytesIO(value[_HEADER_BYTES:]), schema, None)
    except Exception as error:  # fastavro raises whatever the garbage happens to cause
        raise BadValue(f"The record is not a valid Batch: {error!r}") from None
    return fields["fingerprint"], fields["members"]


@cache
def _members_decoder(kind: Any) -> Callable[[bytes], list[Message]]:
    return msgspec.msgpack.Decoder(list[kind]).decode


def decode(delivery: Delivery, *, check_field_names: bool = True) -> Message:
    """Raises BadValue for what is not a message of its topic, or else NewerFormat.

    An internal topic may hold batches, so read it with `decode_all`.
    """
    topic, value = delivery.partition.topic, delivery.value
    if not value:
        raise BadValue("The record has no value.")
    if topic == AssetUpdate.topic.name and any("\ufffd" in name for name, _ in delivery.headers):
        raise BadValue("The name of one of the record's headers is not UTF-8.")
    if value.startswith(_MARKER):
        header, body = value[:_HEADER_BYTES], value[_HEADER_BYTES:]
    elif topic not in PUBLIC_TYPES:
        raise BadValue("The record is not Avro in single-object encoding.")
    elif not (framed := framed_avro(delivery)):
        return _from_json(_unframed(delivery)[1], PUBLIC_TYPES[topic], check_field_names)
    elif topic == AssetUpdate.topic.name:
        return _framed_update(framed[1])
    else:
        header, body = _named_header(delivery), framed[1]
    schema = _schema_for(topic, header)
    try:
        fields = fastavro.schemaless_reader(io.BytesIO(body), schema.parsed, None)
        if schema.stored_as:
            return msgspec.convert(fields, schema.stored_as).converted()
        if schema.kind is AssetUpdate and (cause := dict(delivery.headers).get(CAUSE_HEADER)):
            return replace(msgspec.convert(fields, AssetUpdate), cause=_decode_cause(cause))
        return msgspec.convert(fields, schema.kind)
    except Exception as error:  # fastavro raises whatever the garbage happens to cause
        raise BadValue(f"The record is not a valid {schema.kind.__name__}: {error!r}") from None


def _schema_for(topic: str, header: bytes) -> _Schema:
    if schema := _schemas_on(topic).get(header):
        return schema
    for other in topics.BY_NAME:
        if schema := _schemas_on(other).get(header):
            raise BadValue(f"A {schema.kind.__name__} does not belong on {topic}.")
    if header == _batch_schema()[0]:
        raise BadValue(f"A record on {topic} is a batch, where one message was expected.")
    unknown = f"has the unknown Avro schema fingerprint {header[len(_MARKER) :].hex()}"
    if topic == AssetUpdate.topic.name:
        raise BadValue(f"The record {unknown}. Use the AssetUpdate schema as is, or JSON.")
    raise NewerFormat(f"A record on {topic} {unknown}: a newer Headrace wrote it. Upgrade.")


def framed_avro(delivery: Delivery) -> tuple[SchemaId, bytes] | None:
    """The id and the body of an Avro record in Confluent's framing."""
    id, body = _unframed(delivery)
    # Every public schema starts with a text's length, and "{" would be a negative one.
    return None if id is None or body.startswith((b"{", _MARKER)) else (id, body)


def _unframed(delivery: Delivery) -> tuple[SchemaId | None, bytes]:
    value = delivery.value or b""
    if value.startswith((b"\x00{", b"\x00\x00\x00{\x00\x00\x00")):  # JSON in UTF-16 or UTF-32
        return None, value
    return unframe(value, dict(delivery.headers).get(VALUE_SCHEMA_HEADER)) or (None, value)


def _named_header(delivery: Delivery) -> bytes:
    try:
        return _MARKER + bytes.fromhex(dict(delivery.headers)[FINGERPRINT_HEADER].decode())
    except (KeyError, ValueError, AttributeError):
        raise BadValue(f"The record lacks the header {FINGERPRINT_HEADER}.") from None


def _framed_update(body: bytes) -> AssetUpdate:
    """By our schema. The trigger service checks that against the record's own."""
    stream = io.BytesIO(body)
    with suppress(Exception):  # fastavro raises whatever the garbage happens to cause
        fields = fastavro.schemaless_reader(stream, _newest(AssetUpdate).parsed, None)
        if stream.tell() == len(body):
            return msgspec.convert(fields, AssetUpdate)
    raise BadValue(
        "The record is in Confluent's framing, but is not an AssetUpdate. "
        "Use the AssetUpdate schema as is, or JSON."
    )


def decode_public(batch: Iterable[Delivery]) -> Iterator[tuple[Delivery, Message]]:
    """For readers of topics that others may write to: what is not a message is skipped."""
    for delivery in batch:
        with suppress(BadValue):
            # 0.1.0 accepted updates with misnamed fields: see messages/asset_updates.py.
            yield delivery, decode(delivery, check_field_names=False)


def _from_json(value: bytes, kind: type[Message], check_field_names: bool) -> Message:
    try:
        fields = json.loads(value)
    except (ValueError, RecursionError) as error:
        raise BadValue(f"The record is neither single-object Avro nor JSON: {error}.") from None
    if not isinstance(fields, dict):
        raise BadValue('The record must be one JSON object, such as {"asset": "orders"}.')
    fields.pop("cause", None)  # a producer's own field of that name
    for name in kind.json_fields:
        if fields.get(name) is not None:
            fields[name] = json.dumps(fields[name], separators=(",", ":"))
    for name in ("id", "partition"):
        if type(fields.get(name)) is int:
            fields[name] = str(fields[name])
    try:
        message = msgspec.convert(fields, kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise BadValue(f"The JSON is not a valid {kind.__name__}: {error}.") from None
    if kind is AssetUpdate and check_field_names:
        _check_field_names(fields)
    return message


def _check_field_names(update: dict[str, Any]) -> None:
    """Producers may add fields of their own, but one in place of ours would start a wrong run."""
    lacking = [name for name in ("id", "partition", "data") if name not in update]
    for name in sorted(update.keys() - AssetUpdate.__struct_fields__):
        if meant := probably_meant(name, lacking):
            raise BadValue(f"An update has no field {name!r}. Did you mean {meant!r}?")
