import json
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import msgspec
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from msgspec import inspect

from headrace_events.codec import batches, encoding
from headrace_events.messages import asset_updates
from headrace_events.messages.base import MESSAGE_TYPES
from headrace_events.messages.public import AssetUpdate
from headrace_events.records import Delivery, Partition
from headrace_model.errors import BadValue, NewerFormat
from tests.support.paths import CHECKOUT
from tests.support.schemas import of_messages

SCHEMAS = CHECKOUT / "schemas"
PUBLISHED = {
    "AssetUpdate": "c301cb2ba9ff748609a0",
    "RunStatus": "c301ea2936a508dd81a9",
    "TaskStatus": "c3013e3e1e85fd5007f9",
    "Alert": "c30157412cd877a22c73",
}
AVRO_NAMES = {
    inspect.StrType: "string",
    inspect.IntType: "long",
    inspect.FloatType: "double",
    inspect.BoolType: "boolean",
    inspect.BytesType: "bytes",
    inspect.NoneType: "null",
    inspect.DateTimeType: "timestamp-micros",
}


def shape_of_class(kind):
    match kind:
        case inspect.StructType():
            return [(field.name, shape_of_class(field.type)) for field in kind.fields]
        case inspect.UnionType():
            return sorted(map(repr, map(shape_of_class, kind.types)))
        case inspect.VarTupleType():
            return ("array", shape_of_class(kind.item_type))
        case inspect.EnumType():
            return [member.value for member in kind.cls]
    return AVRO_NAMES[type(kind)]


def shape_of_schema(schema, named):
    match schema:
        case {"type": "record", "name": name, "fields": fields}:
            named[name] = [(each["name"], shape_of_schema(each["type"], named)) for each in fields]
            return named[name]
        case {"type": "array", "items": items}:
            return ("array", shape_of_schema(items, named))
        case {"symbols": shape} | {"logicalType": shape}:
            return shape
        case list():
            return sorted(repr(shape_of_schema(each, named)) for each in schema)
    return named.get(schema, schema)


def test_each_message_mirrors_its_newest_schema():
    """fastavro would silently drop a field that only the class has."""
    schemas = of_messages()
    shapes = {schema["name"]: shape_of_schema(schema, {}) for schema in schemas}
    # An update's cause goes in a header, and in the record only when the update is passed on.
    passed_on = dict(shapes["AssetArrived"])["update"]
    shapes["AssetUpdate"].append(("cause", dict(passed_on)["cause"]))
    assert shapes == {
        name: shape_of_class(inspect.type_info(kind))
        for name, kind in MESSAGE_TYPES.items()
        if not name.startswith("_")
    }


def examples_of(kind):
    match kind:
        case inspect.StructType():
            return st.builds(kind.cls, **{it.name: examples_of(it.type) for it in kind.fields})
        case inspect.UnionType():
            return st.one_of(*map(examples_of, kind.types))
        case inspect.VarTupleType():
            return st.lists(examples_of(kind.item_type), max_size=2).map(tuple)
        case inspect.EnumType():
            return st.sampled_from(kind.cls)
    return st.sampled_from(FEW_VALUES[AVRO_NAMES[type(kind)]])


CLOCKS_GO_BACK = datetime(2026, 10, 25, 2, 30, tzinfo=ZoneInfo("Europe/Paris"))
FEW_VALUES = {
    "string": ["", "1", "é" * 2000],
    "long": [0, 1, -(2**63)],
    "double": [0.0, 1.0],
    "boolean": [False, True],
    "bytes": [b"", b"1"],
    "null": [None],
    "timestamp-micros": [
        CLOCKS_GO_BACK,
        CLOCKS_GO_BACK.replace(fold=1),
        CLOCKS_GO_BACK.astimezone(UTC),
    ],
}


def test_a_message_arrives_the_same_in_a_batch_as_alone():
    for kind in batches.KINDS:
        partition = Partition(kind.topic.name, 0)

        @seed(1)
        @settings(max_examples=12, database=None, deadline=None)
        @given(examples_of(inspect.type_info(kind)), st.just(partition))
        def check(message, partition):
            (batch,) = batches.gather([batches.member(partition, b"", message)])
            alone, batched = (
                encoding.decode_all(Delivery(partition, 0, None, value, ()))
                for value in (encoding.to_avro(message), batch.value)
            )
            assert repr(batched) == repr(alone)

        check()


def received(value, topic="asset-updates"):
    message = encoding.decode(Delivery(Partition(topic, 0), 0, None, value, ()))
    return asset_updates.checked(message)


CLEAN = AssetUpdate("orders", "7", "2026-03-01", '{"rows":12}')
AS_JSON = '{"asset": "orders", "id": "7", "partition": "2026-03-01", "data": {"rows": 12}}'


@pytest.mark.parametrize(
    "value",
    [
        encoding.to_avro(CLEAN),
        AS_JSON.encode(),
        AS_JSON.encode("utf-8-sig"),
        AS_JSON.encode("utf-16"),
        AS_JSON.replace('"7"', "7").encode(),
        AS_JSON.replace("{", '{"sent_by": "erp", "date": "noon", "payload": 1, ', 1).encode(),
        json.dumps(json.loads(AS_JSON), sort_keys=True, indent=2).replace("\n", "\r\n").encode(),
        f"  {AS_JSON}\n".encode(),
    ],
    ids=["avro", "json", "bom", "utf-16", "numeric id", "extra fields", "pretty", "padded"],
)
def test_an_update_as_people_really_produce_it(value):
    assert received(value) == CLEAN


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (None, "no value"),
        (b"orders", "neither single-object Avro nor JSON"),
        (b"{'asset': 'orders'}", "double quotes"),
        (b'[{"asset": "orders"}]', "one JSON object"),
        (b'{"Asset": "orders"}', "missing required field `asset`"),
        (b'{"asset": "a", "payload": {"rows": 1}}', "'payload'.*Did you mean 'data'"),
        (b'{"asset": "a", "partiton": "2026-03-01"}', "Did you mean 'partition'"),
        (b'{"asset": "a", "ID": "7"}', "Did you mean 'id'"),
        (b'{"asset": 5}', r"Expected `str`, got `int` - at `\$.asset`"),
        (b'{"asset": "orders "}', "outer space"),
        (b'{"asset": "a", "id": ""}', "id must be text of 1 to"),
        (b'{"asset": "a", "id": 1.5}', r"at `\$.id`"),
        (b'{"asset": "\\ud800"}', "control character|not a valid"),
        (b'{"asset": "a", "data": NaN}', "is nan"),
        (b'{"asset": "a", "data": "%b"}' % (b"x" * 300_000), "past the limit of 256 KiB"),
        (b"[" * 100_000, "neither"),
        (b"\xc3\x01" + b"\0" * 20, "unknown Avro schema"),
        (encoding.to_avro(CLEAN)[:14], "not a valid AssetUpdate"),
        (encoding.to_avro(msgspec.structs.replace(CLEAN, data="{oops")), "must be JSON text"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_garbage_is_refused_with_its_cause(value, cause):
    with pytest.raises(BadValue, match=cause):
        received(value)


def test_an_unknown_schema_on_an_internal_topic_means_a_newer_peer():
    with pytest.raises(NewerFormat):
        received(b"\xc3\x01" + b"\0" * 20, topic="run-requests")


def test_the_public_schemas_fingerprints_are_those_that_other_programs_rely_on():
    headers = {name: encoding._newest(MESSAGE_TYPES[name]).header.hex() for name in PUBLISHED}
    assert headers == PUBLISHED
    first_run_status = encoding._schemas_on("run-status")[bytes.fromhex("c301d54fd457a51e9ebd")]
    assert first_run_status.kind.__name__ == "RunStatus"
    first_task_status = encoding._schemas_on("task-status")[bytes.fromhex("c301231334d321554a93")]
    assert first_task_status.kind.__name__ == "TaskStatus"


def test_history_keeps_an_update_that_0_1_0_took_with_a_misnamed_field():
    stored = Delivery(Partition("asset-updates", 0), 0, None, b'{"asset": "a", "payload": 1}', ())
    assert [update.asset for _, update in encoding.decode_public([stored])] == ["a"]
