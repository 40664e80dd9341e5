"""Our own public topics in Confluent's framing, with its serializers at the other end."""

import asyncio
import json
from datetime import UTC, datetime

import pytest
from confluent_kafka.schema_registry import header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from headrace_events import topics
from headrace_events.codec import encoding
from headrace_events.config.settings import Settings
from headrace_events.installation.installation import connect
from headrace_events.installation.registered_formats import RegisteredFormats
from headrace_events.messages.public import PARTITION_STOPPED, Alert, AssetUpdate
from headrace_events.records import Delivery, Partition, Record
from headrace_model.errors import BadValue, NewerFormat, Unreachable
from tests.support.paths import CHECKOUT
from tests.support.schema_registry import Registry
from tests.support.site import ready

UPDATES = Partition("asset-updates", 0)
SCHEMA = json.loads((CHECKOUT / "schemas/asset-update.v1.avsc").read_text())
UPDATE = {"asset": "orders", "id": "u1", "partition": "eu", "data": '{"rows":3}', "run_id": None}
BY_GUID = {"schema.id.serializer": header_schema_id_serializer}
FLOW = """
    @workflow(on=Asset("orders"))
    def ingest():
        sleep("1ms", name="load")
"""


@pytest.fixture
def server():
    with Registry() as server:
        yield server


def written(serializer, update=UPDATE):
    value = serializer(update, SerializationContext("t", MessageField.VALUE, headers := []))
    return Delivery(UPDATES, 0, None, value, headers)


def avro(server, fields=SCHEMA["fields"], conf=None):
    return AvroSerializer(server.client(), json.dumps(SCHEMA | {"fields": fields}), conf=conf)


def swapped(server):
    asset, id, partition, *rest = SCHEMA["fields"]
    return written(avro(server, [asset, partition, id, *rest]))


async def taken(delivery, url):
    update = encoding.decode(delivery)
    await RegisteredFormats(Settings(schema_registry=url)).check(delivery, update)
    return update


@pytest.mark.parametrize("conf", [None, BY_GUID])
async def test_an_update_may_be_framed(server, conf):
    assert await taken(written(avro(server, conf=conf)), server.url) == AssetUpdate(**UPDATE)
    by_json = JSONSerializer('{"title": "Update"}', server.client(), conf=conf)
    assert await taken(written(by_json, UPDATE | {"data": {"rows": 3}}), None) == AssetUpdate(
        **UPDATE
    )


async def test_an_update_by_another_schema_is_refused_and_not_misread(server):
    short = written(avro(server, SCHEMA["fields"][:2]))
    longer = written(avro(server, [*SCHEMA["fields"], {"name": "n", "type": "int", "default": 1}]))
    for delivery in (short, longer, swapped(server)):
        with pytest.raises(BadValue, match="Use the AssetUpdate schema as is"):
            await taken(delivery, server.url)


async def test_only_an_outage_holds_an_update_back(server):
    update = written(avro(server))
    with pytest.raises(BadValue, match="Set schema_registry"):
        await taken(update, None)
    with pytest.raises(BadValue, match="not found"):
        await taken(update._replace(value=(9).to_bytes(5) + update.value[5:]), server.url)
    server.is_down = True
    with pytest.raises(Unreachable):
        await taken(update, server.url)


def test_a_status_by_a_later_schema_asks_for_an_upgrade():
    headers = [(encoding.FINGERPRINT_HEADER, b"00" * 8)]
    with pytest.raises(NewerFormat):
        encoding.decode(Delivery(Partition("run-status", 0), 0, None, (1).to_bytes(5), headers))


def test_the_format_needs_a_registry_but_not_for_a_trial_run(site):
    site.define(FLOW)
    site.env["HEADRACE_STATUS_FORMAT"] = "confluent"
    assert "Set schema_registry" in site.cli("up", site.project, status=2).stderr
    assert site.json("run", site.project, "ingest")["state"] == "success"


async def test_a_service_that_writes_no_status_can_publish_that_it_has_stopped(server, tmp_path):
    settings = Settings(bus=str(tmp_path), status_format="confluent", schema_registry=server.url)
    alert = Alert("a1", datetime(2026, 3, 1, tzinfo=UTC), "", PARTITION_STOPPED, "It lost state.")
    async with connect(settings, create=True) as installation:
        await installation.publish(AssetUpdate("orders"))
        assert not server.paths
        await installation.publish(alert)
        assert [each async for _, each in installation.read_whole(topics.ALERTS)] == [alert]
    assert "headrace.alerts-value" in server.subjects


async def publish(settings, updates):
    async with connect(settings) as installation:
        await installation.bus.publish(
            [Record(UPDATES, None, each.value, each.headers) for each in updates]
        )


async def status_records(settings):
    async with connect(settings) as installation:
        return {
            topic.name: [each async for each, _ in installation.read_whole(topic)]
            for topic in (topics.RUN_STATUS, topics.TASK_STATUS)
        }


def test_stock_deserializers_read_status_and_so_do_we_with_no_registry(any_site, server):
    site, wrong, right = any_site, swapped(server), written(avro(server, conf=BY_GUID))
    site.define(FLOW)
    server.is_down, asked = True, len(server.paths)
    env = {"HEADRACE_STATUS_FORMAT": "confluent", "HEADRACE_SCHEMA_REGISTRY": server.url}
    up = site.popen("up", site.project, env=env)
    server.wait_for_requests(asked + 1)
    server.is_down = False
    ready(up)
    settings = Settings(bus=site.bus, namespace=site.namespace)
    server.is_down, asked = True, len(server.paths)
    asyncio.run(publish(settings, [wrong, right]))
    server.wait_for_requests(asked + 1)
    server.is_down = False
    (run,) = site.ended("ingest")
    site.reaches("success", "load")
    records = asyncio.run(status_records(settings))
    assert (run.partition, run.events[0].id, run.events[0].data) == ("eu", "u1", {"rows": 3})
    read = AvroDeserializer(server.client())
    for topic, deliveries in records.items():
        name, last = f"{site.namespace}.{topic}", deliveries[-1]
        status = read(last.value, SerializationContext(name, MessageField.VALUE, last.headers))
        assert (status["run_id"], status["state"]) == (run.id, "success")
        assert f"{name}-value" in server.subjects
    (letter,) = site.client.dead_letters()
    assert "another order" in letter.reason
    (asset,) = site.client.assets()
    assert asset.updates == 1
