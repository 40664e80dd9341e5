"""What Confluent's own serializers write, read through a stand-in for the registry."""

import asyncio
import json
from datetime import UTC, date, datetime, time
from decimal import Decimal
from types import SimpleNamespace
from uuid import UUID

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from headrace_events.bus import open_user_topic
from headrace_events.codec import schema_registry
from headrace_events.codec.schema_registry import SchemaRegistry
from headrace_events.codec.user_records import SchemaNeeded, decode_record
from headrace_events.config.settings import Settings, parse_setting
from headrace_events.installation.installation import connect
from headrace_model.errors import BadValue, Unreachable, UsageError
from tests.support.schema_registry import Registry
from tests.support.web_server import WebServer

LOGIN = "HEADRACE_SECRET_SCHEMA_REGISTRY_LOGIN"
VALUE = SerializationContext("orders", MessageField.VALUE)


def avro(name, **fields):
    fields = [{"name": name, "type": type} for name, type in fields.items()]
    return json.dumps({"type": "record", "name": name, "namespace": "shop", "fields": fields})


def logical(type, name, **more):
    return {"type": type, "logicalType": name, **more}


ORDER = avro("Order", id="long")


@pytest.fixture
def server():
    with Registry() as server:
        yield server


@pytest.fixture
def registry(server):
    return SchemaRegistry(Settings(schema_registry=server.url + "/"))


@pytest.fixture
def order(server):
    return AvroSerializer(server.client(), ORDER)({"id": 7}, VALUE)


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(schema_registry, "time", clock)
    return clock


async def read(registry, value, key=None, headers=()):
    while True:
        try:
            record = decode_record(key, value, headers, registry.at_hand())
        except SchemaNeeded as needed:
            await registry.fetch(needed)
        else:
            assert json.loads(record.json) == record.data
            return record


@pytest.mark.parametrize("conf", [{}, {"schema.id.serializer": header_schema_id_serializer}])
@pytest.mark.parametrize("kind", ["avro", "json"])
async def test_keys_and_values_in_both_framings(server, registry, conf, kind):
    if kind == "avro":
        write = AvroSerializer(server.client(), ORDER, conf=conf)
    else:
        write = JSONSerializer('{"title": "Order", "type": "object"}', server.client(), conf=conf)
    headers = [("trace", b"t1")]
    key = write({"id": 1}, SerializationContext("orders", MessageField.KEY, headers))
    value = write({"id": 2}, SerializationContext("orders", MessageField.VALUE, headers))
    assert len(headers) == (3 if conf else 1)
    server.paths.clear()
    for _ in range(2):
        record = await read(registry, value, key, headers)
        assert (record.key, record.data, record.headers) == ({"id": 1}, {"id": 2}, {"trace": "t1"})
    assert len(server.paths) == 1
    tombstone = await read(registry, None, key, headers)
    assert (tombstone.key, tombstone.data) == ({"id": 1}, None)


@pytest.mark.parametrize(
    ("type", "value", "data"),
    [
        (
            logical("bytes", "decimal", precision=38, scale=9),
            Decimal("-12345678901234567890123456789.123456789"),
            "-12345678901234567890123456789.123456789",
        ),
        (logical("bytes", "decimal", precision=20, scale=9), Decimal("1e-9"), "0.000000001"),
        (
            logical("long", "timestamp-micros"),
            datetime(9999, 12, 31, 23, 59, 59, 999999, UTC),
            "9999-12-31T23:59:59.999999+00:00",
        ),
        (logical("long", "local-timestamp-millis"), 1500, "1970-01-01T00:00:01.500000"),
        (logical("long", "timestamp-nanos"), 2**62 + 1, 2**62 + 1),
        (logical("int", "date"), date(1, 1, 1), "0001-01-01"),
        (logical("long", "time-micros"), time(1, 2, 3, 4), "01:02:03.000004"),
        (logical("string", "uuid"), UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (["null", "bytes"], b"\xff\x00", "/wA="),
        ({"type": "map", "values": "double"}, {"a": float("-inf")}, {"a": "-Infinity"}),
        ({"type": "array", "items": "double"}, [float("nan"), 0.1], ["NaN", 0.1]),
    ],
)
async def test_avros_types_lose_nothing(server, registry, type, value, data):
    raw = AvroSerializer(server.client(), avro("Row", it=type))({"it": value}, VALUE)
    assert (await read(registry, raw)).data == {"it": data}


@pytest.mark.parametrize(
    ("type", "value", "data"), [("string", "ada", "ada"), ("long", 7, 7), ("bytes", b"ab", "YWI=")]
)
async def test_a_schema_need_not_be_a_record(server, registry, type, value, data):
    raw = AvroSerializer(server.client(), json.dumps(type))(value, VALUE)
    record = await read(registry, raw, raw)
    assert (record.data, record.key) == (data, data)


async def test_references_are_followed_and_shared(server, registry):
    money = {"name": "shop.Money", "subject": "types/money", "version": 1}
    server.add("types/money", avro("Money", cents="long"))
    server.add("line", avro("Line", price="shop.Money"), references=[money])
    uses = [SchemaReference("shop.Line", "line", 1), SchemaReference(**money)]
    schema = Schema(avro("Order", line="shop.Line", total="shop.Money"), "AVRO", uses)
    data = {"line": {"price": {"cents": 1}}, "total": {"cents": 2}}
    assert (await read(registry, AvroSerializer(server.client(), schema)(data, VALUE))).data == data
    union = server.add("any", '["null", "shop.Money"]', references=[money])["id"]
    assert (await read(registry, union.to_bytes(5) + b"\x02\x06")).data == {"cents": 3}


@pytest.mark.parametrize(
    ("schema", "kind", "body", "cause"),
    [
        ('syntax = "proto3";', "PROTOBUF", b"\x00\x08\x01", "is Protobuf"),
        (ORDER, "AVRO", b"", "cannot be read with the Avro schema 1"),
        (ORDER, "AVRO", b"\x02\x02", "1 bytes are left over"),
        ('{"type": "nonsense"}', "AVRO", b"", "not valid Avro"),
        ("{}", "JSON", b"{", "not JSON"),
    ],
)
async def test_what_can_never_be_read_is_a_bad_value(server, registry, schema, kind, body, cause):
    with pytest.raises(BadValue, match=cause):
        await read(registry, server.add("it", schema, kind)["id"].to_bytes(5) + body)


async def test_an_outage_only_delays(server, registry, order):
    server.is_down = True
    with pytest.raises(Unreachable, match=r"answered 500.*backend"):
        await read(registry, order)
    server.is_down = False
    assert (await read(registry, order)).data == {"id": 7}


async def test_a_wrong_url_only_delays(server, order, clock):
    with WebServer() as other:
        other.will(200, b"<html>Sign in</html>").will(None)
        urls = [server.url + "/api", other.url, other.url]
        for url, cause in zip(urls, ["404", "check the URL", "cannot be reached"], strict=True):
            registry = SchemaRegistry(Settings(schema_registry=url))
            with pytest.raises(Unreachable, match=cause):
                await read(registry, order)


@pytest.mark.parametrize(
    ("secret", "header"), [("ada:p:w", "Basic YWRhOnA6dw=="), ("t0ken\n", "Bearer t0ken")]
)
async def test_a_refused_login_delays_until_the_secret_is_right(
    server, registry, order, monkeypatch, secret, header
):
    server.authorization = header
    for wrong in ("", "hunter2", "hunter2\nmore"):
        monkeypatch.setenv(LOGIN, wrong)
        with pytest.raises(Unreachable, match="schema_registry_login") as raised:
            await read(registry, order)
        assert "hunter2" not in str(raised.value)
    monkeypatch.setenv(LOGIN, secret)
    assert (await read(registry, order)).data == {"id": 7}


async def test_with_no_registry_set_records_wait_unless_the_user_says_that_there_is_none(order):
    with pytest.raises(Unreachable, match="Set schema_registry"):
        await read(SchemaRegistry(Settings()), order)
    with pytest.raises(BadValue, match="Set schema_registry"):
        await read(SchemaRegistry(Settings(schema_registry="none")), order)


async def test_a_number_as_key_that_looks_framed_holds_nothing_up(registry):
    for each in (registry, SchemaRegistry(Settings())):
        assert (await read(each, b"{}", (1767225600000).to_bytes(8))).key == "AAABm3baqAA="


async def test_a_key_with_no_schema_does_not_make_values_dead_letters(order):
    registry = SchemaRegistry(Settings())
    await read(registry, None, order)
    with pytest.raises(Unreachable, match="Set schema_registry"):
        await read(registry, order)


async def test_a_registry_that_knows_no_schema_is_doubted_for_ten_minutes(registry, clock):
    with pytest.raises(Unreachable, match="Schema 9 not found"):
        await read(registry, (9).to_bytes(5))
    clock.now = 601
    with pytest.raises(BadValue, match="Schema 9 not found"):
        await read(registry, (9).to_bytes(5))


async def test_a_stray_id_is_a_bad_value_and_is_asked_for_once_a_minute(
    server, registry, order, clock
):
    await read(registry, order)
    server.paths.clear()
    for _ in range(3):
        with pytest.raises(BadValue, match="Schema 2 not found"):
            await read(registry, (2).to_bytes(5) + b"1")
    assert len(server.paths) == 1
    server.add("late", "{}", "JSON")
    clock.now = 61
    assert (await read(registry, (2).to_bytes(5) + b"1")).data == 1


@pytest.mark.parametrize("url", ["registry:8081", "https://ada:hunter2@r", "http://a,http://b", ""])
def test_the_setting_is_one_url_with_no_login(url):
    with pytest.raises(UsageError, match="must be one URL") as raised:
        parse_setting("schema_registry", url, "schema_registry")
    assert "hunter2" not in str(raised.value)


def test_a_topic_waits_out_a_refused_login_and_says_why(site, server, order):
    protobuf = server.add("other", 'syntax = "proto3";', "PROTOBUF")["id"].to_bytes(5) + b"\x00"
    server.authorization = "Bearer t0ken"
    (secrets := site.folder / "secrets").mkdir()
    flow = """
        @workflow(on=Topic("orders").key_by("key.id"))
        def ship():
            sleep("1ms", name="pack")
    """
    site.up(
        flow, env={"HEADRACE_SCHEMA_REGISTRY": server.url, "HEADRACE_SECRETS_DIR": str(secrets)}
    )

    async def produce():
        async with (
            connect(settings := Settings(bus=site.bus, namespace=site.namespace)) as installation,
            open_user_topic(installation.bus, "orders", settings) as topic,
        ):
            await topic.produce([(None, protobuf), (order, order)])

    asyncio.run(produce())
    alert = site.reaches("trigger_error")
    assert "schema_registry_login" in alert.reason
    (secrets / "schema_registry_login").write_text("t0ken")
    (run,) = site.ended("ship")
    assert (run.key, run.events[0].data) == ("7", {"id": 7})
    (letter,) = site.client.dead_letters()
    assert "Protobuf" in letter.reason
