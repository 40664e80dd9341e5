"""A `Topic` trigger with the real trigger service, planner and dispatcher."""

import json

import pytest

from headrace import Topic, approval, shell, sleep, wait_for_event, workflow
from headrace_events.records import MAX_RECORD_BYTES
from headrace_model.errors import UsageError
from headrace_trigger.core import intake
from headrace_trigger.core.user_topics import back_pressure
from tests.support.topic_site import TopicSite, eventually
from tests.support.user_topics import KafkaTopic

ORDERS = Topic("orders")
BY_KEY = ORDERS.key_by("data.key")


@pytest.fixture
async def site(tmp_path, namespace):
    async with TopicSite.open(tmp_path, str(tmp_path / ".bus"), namespace) as site:
        yield site


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(back_pressure, "MOST_WAITING", 150)


def quick():
    sleep("1ms")


def flow(on, body=quick, name="flow", **options):
    return workflow(lambda: body(), name=name, on=on, **options)


def held():
    approval(name="review")


def needs_a_runner():
    shell("true")


def keyed(key, numbers):
    return [{"key": key, "n": number} for number in numbers]


def is_full(lag):
    return lag.held_because == "the workflow has many runs waiting"


async def test_each_record_since_the_deploy_starts_one_run(
    request, tmp_path, bus_address, namespace
):
    name = f"{namespace}-orders"
    if bus_address.startswith("kafka"):
        KafkaTopic(request.getfixturevalue("kafka"), name).create()
    async with TopicSite.open(tmp_path, bus_address, namespace) as site:
        await site.client.produce(name, "before")
        await site.deploy(flow(Topic(name)), flow(Topic(name, start="earliest"), name="all"))
        assert await site.client.produce(name, "while down", key="k") == ["all", "flow"]
        async with site.serving():
            await site.client.produce(name, {"n": 1})
            await site.data(2)
            await site.data(3, workflow="all")
        await site.client.produce(name, None)
        async with site.serving():
            assert await site.data(3) == ["while down", {"n": 1}, None]
            assert await site.data(4, workflow="all") == [
                "before",
                "while down",
                {"n": 1},
                None,
            ]


async def test_a_new_filter_keeps_the_position_and_a_trigger_put_back_does_not(site):
    await site.deploy(flow(ORDERS))
    async with site.serving():
        await site.fill("orders", [1])
        await site.data(1)
    await site.fill("orders", [2, 3])
    await site.deploy(flow(ORDERS.where("data > 2")))
    async with site.serving():
        await site.data(2)
        await site.deploy(flow(None))
        await site.state()  # the service has read the deploy
        await site.fill("orders", [4])
        await site.deploy(flow(ORDERS))
        await site.fill("orders", [5])
        assert await site.data(3) == [1, 3, 5]


async def test_our_own_topics_can_be_neither_read_nor_written(site, namespace):
    with pytest.raises(UsageError, match="Headrace's own"):
        await site.deploy(flow(Topic(f"{namespace}.tokens")))
    with pytest.raises(UsageError, match="Headrace's own"):
        await site.client.produce(f"{namespace}.run-requests", {})
    with pytest.raises(UsageError, match="cannot be the name of a topic"):
        await site.client.produce("a/b", {})


async def test_a_paused_workflow_leaves_its_records_on_the_topic(site):
    await site.deploy(flow(ORDERS))
    async with site.serving():
        await site.client.pause("flow")
        await site.fill("orders", [1, 2, 3])
        await site.lag(lambda lag: lag.records == 3)
        assert await site.client.pending("flow") == []
        why = await site.client.why("flow")
        assert "3 unread records on topic orders, as the workflow is paused." in why
        await site.client.resume("flow")
        assert await site.data(3) == [1, 2, 3]


@pytest.mark.parametrize(("on", "body"), [(ORDERS, held), (BY_KEY, needs_a_runner)])
async def test_a_flood_stays_on_the_topic_until_it_is_discarded(site, small_limits, on, body):
    await site.deploy(flow(on, body), flow(Topic("other"), name="other"))
    await site.fill("orders", [{"key": number} for number in range(5000)])
    async with site.serving():
        await site.data(200)
        await site.fill("other", ["unrelated"])
        await site.data(1, "success", "other")
        assert (await site.lag(is_full)).records == 4800
        await site.fill("orders", [{"key": "just now"}])
        queued = 199 if on is ORDERS else 0
        assert await site.client.discard("flow") == 4801 + queued
        (audited,) = await site.client.audit("flow")
        assert (audited.verb, audited.detail) == ("discard", f"{4801 + queued:,} events")
        await site.client.cancel_runs("flow")
        await site.fill("orders", [{"key": "later"}])
        assert (await site.data(201))[200:] == [{"key": "later"}]


@pytest.mark.parametrize("overlap", ["skip", "coalesce"])
async def test_requests_that_never_run_do_not_stop_the_topic(site, small_limits, overlap):
    await site.deploy(flow(ORDERS, held, overlap=overlap))
    await site.fill("orders", range(700))
    async with site.serving():
        await site.lag(lambda lag: lag.records == 0 and not lag.held_because)


async def test_runs_that_wait_for_an_event_do_not_stop_the_topic(site, small_limits):
    payments = Topic("payments").key_by("data.key")
    await site.deploy(flow(BY_KEY, lambda: wait_for_event(payments, timeout="1h")))
    await site.fill("orders", [{"key": number} for number in range(500)])
    async with site.serving():
        await site.data(500, "running")
        await site.client.pause("flow")
        await site.fill("payments", [{"key": 499}])
        assert await site.data(1, "success") == [{"key": 499}]


async def test_a_wait_times_out_once_its_topic_is_read_to_the_end(site):
    payments = Topic("payments").key_by("data.key")
    await site.deploy(flow(BY_KEY, lambda: wait_for_event(payments, timeout="10ms")))
    await site.fill("payments", [{"key": number} for number in range(12_000)])
    await site.fill("orders", [{"key": 11_999}, {"key": "unpaid"}])
    async with site.serving():
        assert await site.data(1, "failed") == [{"key": "unpaid"}]
        assert await site.data(1, "success") == [{"key": 11_999}]


async def test_a_slow_key_does_not_hold_up_another_that_is_far_behind_it(site, small_limits):
    await site.deploy(flow(BY_KEY, held))
    await site.fill("orders", keyed("hot", range(20_000)) + keyed("other", [0]))
    async with site.serving():
        assert await site.data(2, "running") == keyed("hot", [0]) + keyed("other", [0])
        lag = await site.lag(lambda lag: lag.hot_keys == ["hot"])
        assert (len(await site.data(201)), lag.records) == (201, 19_800)


async def test_bursts_of_many_slow_keys_do_not_hold_up_another(site, monkeypatch):
    monkeypatch.setattr(back_pressure, "MOST_QUEUED", 1000)
    bursts = [it for key in range(4) for it in keyed(key, range(300))]
    await site.deploy(flow(BY_KEY, held))
    await site.fill("orders", bursts + keyed("a", range(200)) + keyed("other", [0]))
    async with site.serving():
        assert keyed("other", [0])[0] in await site.data(6, "running")


async def test_hot_keys_catch_up_in_order_across_a_restart(site, small_limits):
    sent = [{"key": "abaabac"[n % 7] if n > 300 else "a", "n": n} for n in range(900)]
    await site.deploy(flow(BY_KEY, held))
    await site.fill("orders", sent)
    async with site.serving():
        await site.lag(lambda lag: "a" in lag.hot_keys)
    await site.deploy(flow(BY_KEY))
    async with site.serving():
        await site.client.cancel_runs("flow")
        await site.fill("orders", more := keyed("a", range(900, 910)))
        await eventually(lambda: finished(site))
        taken = await site.data(910)
    assert len(taken) == 910
    for key in "abc":
        assert [it for it in taken if it["key"] == key] == [
            it for it in sent + more if it["key"] == key
        ]


async def finished(site):
    await site.client.cancel_runs("flow")
    (lag,) = (await site.state()).topics
    return not (lag.records or lag.hot_keys)


async def test_an_unreadable_record_is_a_dead_letter_that_can_be_corrected(site):
    await site.deploy(flow(ORDERS))
    await site.fill("orders", [1, b'{"cut', 2])
    async with site.serving():
        assert await site.data(2) == [1, 2]
        (letter,) = await site.client.dead_letters()
        assert "topic orders, partition 0, offset 1: The record is not valid JSON" in letter.reason
        await site.client.replay(letter.id)
        (again,) = await eventually(site.client.dead_letters)
        await site.client.replay(again.id, b'{"cut": false}')
        assert await site.data(3) == [1, 2, {"cut": False}]
        assert await site.client.dead_letters() == []


async def test_a_record_as_large_as_the_bus_allows_reaches_its_run(site):
    await site.deploy(flow(ORDERS))
    await site.fill("orders", ["x" * (MAX_RECORD_BYTES - 2), 1])
    async with site.serving():
        first = (await eventually(lambda: site.statuses("success")))[0]
        (event,) = json.loads(await site.installation.blobs.get(first.events_blob))
        assert len(event["data"]) == MAX_RECORD_BYTES - 2
        assert await site.client.dead_letters() == []


async def test_a_record_that_the_core_fails_on_does_not_stop_those_around_it(site, monkeypatch):
    def offer(step, definition, source, events, real=intake.offer):
        assert 3 not in [each.data for each in events]
        real(step, definition, source, events)

    monkeypatch.setattr(intake, "offer", offer)
    await site.deploy(flow(ORDERS))
    await site.fill("orders", range(6))
    async with site.serving():
        assert await site.data(5) == [0, 1, 2, 4, 5]
        (letter,) = await site.client.dead_letters()
        assert "offset 3: The trigger failed on it" in letter.reason
