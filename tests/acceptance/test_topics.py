"""A topic, as a user meets it: written, shown and read through kills."""

import pytest

from headrace import Client
from headrace_model.errors import Forbidden
from tests.support.buses import long_on_kafka
from tests.support.probes import Probed, eventually
from tests.support.user_topics import KafkaTopic, fill

SHOP = """
    @task
    def ship(order):
        return f"{order} for {context().key}"

    @workflow(on=Topic("orders").key_by("key").params(order="data.id"))
    def fulfil(order: str):
        ship(order)

    @workflow(on=Topic("shared"))
    def ours():
        sleep("1ms")
"""
OTHER = """
    from headrace import *

    @workflow(on=Topic("salaries") | Topic("shared"))
    def theirs():
        sleep("1ms")
"""


def test_a_record_is_produced_shown_as_lag_and_run(site):
    site.define(SHOP)
    up = Probed(site, "up", site.project, "--project", "shop", "--link")
    site.client.pause("fulfil")
    site.cli("produce", "orders", "--data", '{"id": "o-1"}', "--key", "alice")
    assert "no workflow reads" in site.cli("produce", "order", "--data", "1").stderr
    series = "topic orders", "orders", "fulfil"
    eventually(lambda: up.samples("topic_lag_records").get(series) == 1)
    lag = "1 unread record on topic orders, as the workflow is paused"
    assert f"fulfil: {lag}" in site.cli("status").stdout
    assert lag in up.get("/")[1]
    site.client.resume("fulfil")
    assert site.ended("fulfil")[0].tasks["ship"].result == "o-1 for alice"

    site.client.deploy(site.write("../hr/flows.py", OTHER).parent.resolve())
    token = site.client.create_token("shop", "operator", project="shop").token
    with Client(url=up.process.url, token=token) as shop:
        assert shop.produce("orders", {"id": "o-2"}, key="bob") == ["fulfil"]
        for topic in ("salaries", "shared", "unread"):
            with pytest.raises(Forbidden, match="only to a topic that its workflows read"):
                shop.produce(topic, {})
        assert {each.workflow for each in shop.status().topics} == {"fulfil", "ours"}
    assert site.ended("fulfil", 2)[1].tasks["ship"].result == "o-2 for bob"
    assert ("token shop", "produce", "orders") in [
        (it.by, it.verb, it.subject) for it in site.client.audit()
    ]


@pytest.mark.integration
@long_on_kafka
def test_each_record_is_taken_once_and_in_order_through_kills(any_site, request):
    site, name, records = any_site, f"{any_site.namespace}-orders", 6000
    site.define(f"""
        @workflow(on=Topic("{name}").key_by("key").batch(20, wait="1h"))
        def flow():
            sleep("1ms")
    """)
    if site.bus.startswith("kafka"):
        KafkaTopic(request.getfixturevalue("kafka"), name).create(3)
    site.cli("deploy", site.project)
    site.serve("planner", "dispatcher")
    for first in range(0, records, 1500):
        (trigger,) = site.serve("trigger")
        fill(site, name, [(b"k%d" % (n % 10), b"%d" % n) for n in range(first, first + 1500)])
        site.ended("flow", first // 20 + 1)
        trigger.kill()
    site.serve("trigger")
    taken = {}
    for status in site.client.watch("flow", from_start=True):
        if status.state == "running":
            events = site.client.show(status.run_id).events
            taken.setdefault(status.key, []).extend(each.data for each in events)
            if sum(map(len, taken.values())) >= records:
                break
    assert taken == {f"k{key}": list(range(key, records, 10)) for key in range(10)}
