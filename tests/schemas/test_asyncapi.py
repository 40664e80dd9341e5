import asyncio
import json

import jsonschema
import pytest
import yaml

from headrace_events.config.settings import Settings
from headrace_events.installation.installation import connect
from tests.schemas import make_asyncapi
from tests.support import schemas

FLOW = """
@task(outlets=[Asset("orders")])
def large():
    return "x" * 100_000

@task
def small(n: int):
    print("some output")
    return {"rows": n}

@workflow
def load(region: str = "eu"):
    large() >> small.map([1])
"""


def test_the_file_is_not_stale():
    assert make_asyncapi.FILE.read_text() == make_asyncapi.render(), make_asyncapi.__doc__


async def records_on(site, topic):
    async with connect(Settings(bus=site.bus, namespace=site.namespace)) as installation:
        ends = await installation.bus.ends(installation.partitions(topic))
        async with installation.bus.read(dict.fromkeys(ends, 0)) as reader:
            return [record async for batch in reader.until(ends) for record in batch]


@pytest.mark.parametrize("status_format", ["avro", "json"])
def test_what_a_run_publishes_is_as_described(site, status_format):
    components = yaml.safe_load(make_asyncapi.FILE.read_text())["components"]
    site.up(FLOW, env={"HEADRACE_STATUS_FORMAT": status_format})
    assert site.client.start("load", wait=True).state == "success"

    for name in ("AssetUpdate", "RunStatus", "TaskStatus", "TaskLog"):
        records = asyncio.run(records_on(site, schemas.PUBLIC[name].topic))
        assert records
        for record in records:
            headers = {key: value.decode() for key, value in record.headers}
            assert bool(headers.pop("headrace_cause", None)) == (name == "AssetUpdate")
            assert (
                headers.keys() == components["schemas"]["CloudEventsHeaders"]["properties"].keys()
            )
            *_, message = (
                each
                for each in components["messages"].values()
                if (each["name"], each["contentType"]) == (name, headers["content-type"])
            )
            if status_format == "json" and name.endswith("Status"):
                fields = json.loads(record.value)
                jsonschema.validate(fields, message["payload"])
                assert fields.keys() == message["payload"]["properties"].keys()
            else:
                assert record.value[:10].hex() in message["summary"]
