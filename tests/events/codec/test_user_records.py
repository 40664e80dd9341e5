"""Records that need no schema registry."""

import json
import random
from base64 import b64encode

import pytest

from headrace_events.codec.user_records import SchemaNeeded, decode_record
from headrace_model.errors import BadValue

STRUCTURED = {"content-type": "application/cloudevents+json; charset=UTF-8"}
EVENT = {"specversion": "1.0", "id": "e1", "source": "/shop", "type": "placed", "retries": 2}


def decoded(value, key=None, headers=None):
    value = json.dumps(value).encode() if isinstance(value, dict | list) else value
    pairs = [(name, text and text.encode()) for name, text in (headers or {}).items()]
    record = decode_record(key, value, pairs, {})
    assert json.loads(record.json) == record.data
    return record


@pytest.mark.parametrize(
    ("value", "data"),
    [
        (b'{"id": 12345678901234567890123}\n', {"id": 12345678901234567890123}),
        (b'\xef\xbb\xbf{"a": 1}', {"a": 1}),
        (b"12", 12),
        (b"007", "007"),
        ("café\tau lait\r\n".encode(), "café\tau lait\r\n"),
        (b"[INFO] started", "[INFO] started"),
        (b"[2026-01-01 10:00] started", "[2026-01-01 10:00] started"),
        (b'"a","b"', '"a","b"'),
        (b"", ""),
        (None, None),
        (b'{"schema": "public", "payload": 1}', {"schema": "public", "payload": 1}),
        (b'{"schema": null, "payload": {"a": 1}}', {"a": 1}),
    ],
)
def test_json_and_text(value, data):
    assert decoded(value).data == data


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (b'{"id": 1', "not valid JSON"),
        (b"{'id': 1}", "not valid JSON"),
        (b'{"a": NaN}', "not valid JSON"),
        (b'{"a": 1}\n{"a": 2}', "not valid JSON"),
        (b' [{"id": 1},', "not valid JSON"),
        (b"[1, 2", "not valid JSON"),
        (b"[" * 300 + b"]" * 300, "nested more than 200"),
        (b"[" * 100_000, "not valid JSON"),
        ("café".encode("latin-1"), "not UTF-8"),
        ('{"a": 1}'.encode("utf-16-le"), "not UTF-8"),
        (b"\x08\x96\x01", "binary data.*08 96 01"),
        (bytes(8), "binary data"),
        (b"\x03\x00" + bytes(range(20)), "AWS Glue"),
    ],
    ids=lambda each: repr(each)[:30],
)
def test_what_cannot_be_read_names_its_cause(value, cause):
    with pytest.raises(BadValue, match=cause):
        decoded(value)


def test_the_content_type_settles_what_was_meant():
    assert decoded(b"{name} left", headers={"content-type": "text/plain"}).data == "{name} left"
    assert decoded(b"12", headers={"content-type": "text/plain"}).data == "12"
    with pytest.raises(BadValue, match="not valid JSON"):
        decoded(b"oops", headers={"content-type": "application/json"})


@pytest.mark.parametrize(
    ("raw", "key"),
    [
        (None, None),
        (b"42", "42"),
        (b"null", "null"),
        (b'"ada"', "ada"),
        (b'{"id": 7}', {"id": 7}),
        (b"{user}:7", "{user}:7"),
        (b'{"schema": {"type": "struct", "optional": false}, "payload": {"id": 7}}', {"id": 7}),
        ((7).to_bytes(8), "AAAAAAAAAAc="),
    ],
)
def test_keys(raw, key):
    assert decoded(b"{}", raw).key == key


def test_headers_are_text_and_may_be_null():
    record = decode_record(None, b"1", [("a", b"1"), ("a", b"2"), ("b", None), ("c", b"\xff")], {})
    assert record.headers == {"a": "2", "b": None, "c": "\\xff"}


@pytest.mark.parametrize(
    "body", [{"data": {"n": 1}}, {"data_base64": b64encode(b'{"n": 1}').decode()}]
)
def test_both_modes_of_cloud_events_give_the_same(body):
    headers = {f"ce_{name}": str(value) for name, value in EVENT.items()}
    binary = decoded({"n": 1}, headers=headers | {"content-type": "application/json"})
    structured = decoded(EVENT | body, headers=STRUCTURED)
    assert (structured.data, structured.id) == (binary.data, binary.id) == ({"n": 1}, "e1")
    assert structured.headers == binary.headers


def test_a_cloud_event_with_binary_data_keeps_its_base64():
    event = EVENT | {"datacontenttype": "image/png", "data_base64": "iVBORw0KGgo="}
    assert decoded(event, headers=STRUCTURED).data == "iVBORw0KGgo="


def test_a_batch_of_cloud_events_is_refused():
    with pytest.raises(BadValue, match="not one CloudEvent"):
        decoded([EVENT], headers={"content-type": "application/cloudevents-batch+json"})


def test_connects_decimals_keep_their_scale():
    name = "org.apache.kafka.connect.data.Decimal"
    price = {"type": "bytes", "name": name, "parameters": {"scale": "2"}}
    fields = [
        {"field": "prices", "type": "array", "items": price},
        {"field": "by_size", "type": "map", "values": price},
        {"field": "ratio", "type": "struct", "name": "io.debezium.data.VariableScaleDecimal"},
    ]
    schema = {"type": "struct", "optional": False, "fields": fields}
    huge = b64encode((10**40 + 1).to_bytes(18)).decode()
    payload = {
        "prices": ["B88=", "/w==", None, huge],
        "by_size": {"s": "AA=="},
        "ratio": {"scale": 9, "value": "AQ=="},
    }
    assert decoded({"schema": schema, "payload": payload}).data == {
        "prices": ["19.99", "-0.01", None, f"{10**38}.01"],
        "by_size": {"s": "0.00"},
        "ratio": "0.000000001",
    }
    with pytest.raises(BadValue, match="does not match its schema"):
        decoded({"schema": schema, "payload": {"prices": ["?"]}})


def test_damaged_records_raise_nothing_unexpected():
    chance, outcomes = random.Random(1), set()
    wrapped = {"schema": {"type": "struct", "optional": False, "name": "Decimal"}, "payload": 1}
    for _ in range(3000):
        raw = bytearray(
            json.dumps(chance.choice([EVENT | {"data_base64": "e30="}, wrapped])), "ascii"
        )
        raw[chance.randrange(len(raw))] = chance.randrange(256)
        try:
            decoded(bytes(raw), bytes(raw), chance.choice([STRUCTURED, {}]))
            outcomes.add("read")
        except (BadValue, SchemaNeeded):
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}
