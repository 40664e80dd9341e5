"""A topic that is missing, grows, or loses records. The installation is an embedded one."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from headrace import Topic, approval, workflow
from headrace_events import topics
from headrace_trigger.core.user_topics import back_pressure
from headrace_trigger.watchers import topics as watcher
from tests.support.kafka import Broker
from tests.support.topic_site import TopicSite, eventually
from tests.support.user_topics import KafkaTopic


@pytest.fixture
async def site(tmp_path, namespace, monkeypatch):
    monkeypatch.setattr(watcher, "_CHECK_SECONDS", 0.05)
    monkeypatch.setattr(watcher, "_REPORT_SECONDS", 0.05)
    async with TopicSite.open(tmp_path, str(tmp_path / ".bus"), namespace) as site:
        yield site


@pytest.fixture
def theirs(kafka, namespace):
    return KafkaTopic(kafka, f"{namespace}-orders")


@pytest.fixture
def orders(kafka, theirs):
    return Topic(theirs.name, servers=kafka.servers)


def flow(on):
    return workflow(lambda: approval(name="review"), name="flow", on=on)


async def losses(site):
    alerts = site.installation.read_whole(topics.ALERTS)
    return [each.reason async for _, each in alerts if each.state == "records_lost"]


async def test_a_kafka_topic_is_waited_for_and_followed_as_it_grows(
    site, theirs, orders, namespace
):
    await site.deploy(flow(orders))
    async with site.serving():
        (error,) = await site.alerts("trigger_error")
        assert f"The topic {theirs.name} does not exist" in error
    theirs.create().send("1")
    async with site.serving():
        assert await site.data(1) == [1]
        await site.alerts("trigger_ok")
        theirs.grow(2)
        theirs.send("2", partition=1)
        assert await site.data(2) == [1, 2]

        async def is_reported():
            offsets = await asyncio.to_thread(theirs.offsets_of, f"{namespace}.topics.flow")
            return offsets == {0: 1, 1: 1}

        await eventually(is_reported)
    assert await losses(site) == []


async def test_latest_on_kafka_does_not_go_by_timestamps(site, theirs, orders):
    producer = theirs.create().producer()
    theirs.send("1", producer=producer)
    assert (await site.deploy(flow(orders))).warnings == []
    theirs.send("2", producer=producer, timestamp=1000)
    async with site.serving():
        assert await site.data(1) == [2]


async def test_a_deploy_without_the_kafka_login_says_so(site, kafka, theirs, monkeypatch):
    producer = theirs.create().producer()
    theirs.send("1", producer=producer, timestamp=1000)
    orders = Topic(theirs.name, servers=kafka.servers, secret="login")
    (warning,) = (await site.deploy(flow(orders))).warnings
    assert "by its records' timestamps" in warning
    assert "The secret 'login' is not set here" in warning
    theirs.send("2", producer=producer)
    monkeypatch.setenv("HEADRACE_SECRET_LOGIN", '{"kafka_tls": false}')
    async with site.serving():
        assert await site.data(1) == [2]


async def test_what_kafkas_retention_removes_is_counted(site, theirs, orders):
    theirs.create()
    await site.deploy(flow(orders))
    theirs.send(*"12345")
    theirs.expire(before=3)
    async with site.serving():
        assert await site.data(2) == [4, 5]
    (loss,) = await losses(site)
    assert loss.startswith("3 records left the topic unread")


async def test_what_kafka_removes_of_a_hot_key_is_counted(site, theirs, orders, monkeypatch):
    monkeypatch.setattr(back_pressure, "MOST_WAITING", 150)
    theirs.create()
    await site.deploy(flow(orders.key_by("key")))
    theirs.send(*map(str, range(500)), key="hot")
    async with site.serving():
        lag = await site.lag(lambda lag: lag.hot_keys and lag.records < 400)
        taken = 500 - lag.records
        await site.data(taken)
        theirs.expire(before=495)
        await site.client.cancel_runs("flow")
        assert await site.data(taken + 5) == [*range(taken), *range(495, 500)]
    (loss,) = await losses(site)
    assert loss.startswith(f"{495 - taken} records of keys with many queued runs left the topic")


async def test_a_kafka_topic_that_is_made_again_is_read_from_its_start(site, theirs, orders):
    theirs.create()
    await site.deploy(flow(orders))
    async with site.serving():
        theirs.send("1", "2")
        await site.data(2)
        # These calls block the services, which next see a topic that is longer than before.
        theirs.delete()
        theirs.create().send("3", "4", "5")
        assert await site.data(5) == [1, 2, 3, 4, 5]
    (loss,) = await losses(site)
    assert loss.startswith("The topic was deleted and made again")


@pytest.mark.integration
@pytest.mark.usefixtures("needs_kafka")
async def test_a_kafka_that_creates_any_topic_is_not_asked_to(site, tmp_path):
    with Broker(tmp_path / "kafka", properties={"auto.create.topics.enable": "true"}) as broker:
        theirs = KafkaTopic(broker, "orders").create()
        await site.deploy(flow(Topic("orders", servers=broker.servers)))
        async with site.serving():
            theirs.send("1", producer=theirs.producer(**{"allow.auto.create.topics": False}))
            await site.data(1)
            await asyncio.to_thread(theirs.delete)
            await site.alerts("trigger_error")
            assert theirs.partitions() == 0


@pytest.mark.parametrize("written_since", [[], [4], [4, 5, 6]])
async def test_a_lost_tail_is_noticed_and_nothing_is_skipped(site, tmp_path, written_since):
    await site.deploy(flow(Topic("orders")))
    await site.fill("orders", [1, 2, 3])
    async with site.serving():
        await site.data(3)
    with closing(sqlite3.connect(tmp_path / ".bus/bus.sqlite")) as log, log:
        (id,) = log.execute("SELECT id FROM partitions WHERE topic LIKE '%:orders'").fetchone()
        log.execute("DELETE FROM records WHERE partition = ? AND offset >= 1", (id,))
        log.execute("UPDATE partitions SET next_offset = 1 WHERE id = ?", (id,))
    await site.fill("orders", written_since)
    async with site.serving():
        (loss,) = await site.alerts("records_lost")
        assert "partition 0 from 3 to 1" in loss
        await site.fill("orders", [7])
        assert await site.data(4 + len(written_since)) == [1, 2, 3, *written_since, 7]
