import io
import json

import fastavro
import pytest
from fastavro.utils import generate_one

from headrace_events.codec import encoding
from headrace_events.messages.base import MESSAGE_TYPES
from headrace_events.records import Delivery, Partition
from tests.support import schemas

PINS = json.loads(schemas.PINS.read_text())
PUBLIC, INTERNAL = "run-status", "cancel-run"


def test_the_schemas_have_only_changed_compatibly():
    assert list(schemas.violations(schemas.load(), PINS)) == []


def test_a_record_of_any_version_decodes_into_todays_class():
    for schema in schemas.of_messages():
        kind, body = MESSAGE_TYPES[schema["name"]], io.BytesIO()
        fastavro.schemaless_writer(body, schema, generate_one(schema))
        value = schemas.header(schema) + body.getvalue()
        assert (
            type(encoding.decode(Delivery(Partition(kind.topic.name, 0), 0, None, value, ())))
            is kind
        )


def add(**field):
    return lambda fields: fields.update(new={"name": "new", **field})


def alter(field, **changes):
    return lambda fields: fields[field].update(changes)


def remove(field):
    return lambda fields: fields.pop(field)


def add_a_state(fields):
    fields["state"]["type"]["symbols"].append("paused")


def violations_after(change, name, as_version):
    released = {f"{name}.v1.avsc": schemas.load()[f"{name}.v1.avsc"]}
    changed = schemas.load()[f"{name}.v1.avsc"]
    fields = {field["name"]: field for field in changed["fields"]}
    change(fields)
    new = {f"{name}.v{as_version}.avsc": changed | {"fields": list(fields.values())}}
    pins = {file: schemas.pin(schema) for file, schema in (new | released).items()}
    return "\n".join(schemas.violations(released | new, pins))


IN_MILLISECONDS = alter("time", type={"type": "long", "logicalType": "timestamp-millis"})


@pytest.mark.parametrize(
    ("name", "change", "complaint"),
    [
        (INTERNAL, add(type="string"), "v2.avsc cannot read"),
        (INTERNAL, alter("run_id", type="long"), "v2.avsc cannot read"),
        (INTERNAL, alter("run_id", name="run", aliases=["run_id"]), "v2.avsc cannot read"),
        (PUBLIC, remove("run_id"), "v1.avsc cannot read"),
        (PUBLIC, alter("run_id", type=["string", "null"]), "v1.avsc cannot read"),
        (PUBLIC, add_a_state, "v1.avsc cannot read"),
        (PUBLIC, IN_MILLISECONDS, "logical type of RunStatus.time"),
    ],
)
def test_an_incompatible_version_is_refused(name, change, complaint):
    assert complaint in violations_after(change, name, as_version=2)


@pytest.mark.parametrize(
    ("name", "change"), [(PUBLIC, add(type="long", default=0)), (INTERNAL, remove("run_id"))]
)
def test_a_compatible_version_is_accepted(name, change):
    assert violations_after(change, name, as_version=2) == ""


def test_of_a_released_schema_only_the_prose_may_change():
    for change in (add(type="long", default=0), alter("repairs", default=1), IN_MILLISECONDS):
        assert "has changed" in violations_after(change, PUBLIC, as_version=1)
    assert violations_after(alter("id", doc="Better words."), PUBLIC, as_version=1) == ""


def test_no_schema_may_be_removed_or_left_unpinned():
    assert "Put it back" in next(schemas.violations({}, PINS))
    assert "is new" in next(schemas.violations(schemas.load(), {}))
