"""The trigger service, history and tasks agree on which records are updates of an asset."""

import json

import pytest

from headrace_events.config.settings import Settings
from headrace_events.installation.installation import connect
from headrace_events.records import Partition, Record
from headrace_runner.supervisor.task_requests import updates_of

FOLLOWER = """
@workflow(on=Asset("orders"))
def follower():
    empty()
"""


@pytest.fixture
async def installation(site):
    async with connect(
        Settings(bus=site.bus, namespace=site.namespace), create=True
    ) as installation:
        yield installation


async def publish(installation, *updates):
    values = (json.dumps({"asset": "orders", **fields}).encode() for fields in updates)
    await installation.bus.publish([Record(Partition("asset-updates", 0), None, v) for v in values])


async def seen_by_tasks(installation):
    return [
        event.get("partition") for event in json.loads(await updates_of(installation, "orders"))
    ]


def seen_by_history(site):
    (orders,) = (asset for asset in site.client.assets() if asset.name == "orders")
    return orders.updates, orders.partition


def seen_by_trigger(site, count):
    return sorted(run.partition for run in site.ended("follower", count))


async def test_a_repeated_id_is_no_update(site, installation):
    site.up(FOLLOWER)
    await publish(
        installation,
        {"id": "a", "partition": "1"},
        {"partition": "2"},
        {"partition": "3"},
        {"id": "a", "partition": "repeat"},
        {"asset": "refunds", "id": "a"},
    )
    assert seen_by_trigger(site, 3) == await seen_by_tasks(installation) == ["1", "2", "3"]
    assert seen_by_history(site) == (3, "3")
    assert [asset.updates for asset in site.client.assets()] == [3, 1]


@pytest.mark.parametrize("history_reads_first", [False, True])
async def test_a_dead_letter_is_no_update_and_leaves_its_id_free(
    site, installation, history_reads_first
):
    site.define(FOLLOWER)
    site.client.deploy(site.project)
    await publish(
        installation,
        {"id": "a", "partition": "misnamed", "payload": 1},
        {"id": "b", "partition": "misnamed", "payload": 2},
        {"id": "a", "partition": "1", "data": 1},
        {"id": "c", "partition": "2", "data": 3},
        {"partition": "misnamed", "payload": 4},
    )
    if history_reads_first:
        site.client.assets()
    site.up()
    while len(site.client.dead_letters()) < 3:
        pass
    assert seen_by_trigger(site, 2) == await seen_by_tasks(installation) == ["1", "2"]
    assert seen_by_history(site) == (2, "2")


async def test_a_misnamed_update_with_no_dead_letter_stays_as_0_1_0_took_it(site, installation):
    await publish(installation, *[{"id": "a", "partition": "1", "payload": 1}] * 2)
    assert await seen_by_tasks(installation) == ["1"]
    assert seen_by_history(site) == (1, "1")
