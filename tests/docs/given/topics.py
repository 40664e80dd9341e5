from sample import fulfil, place_order

from headrace import Client, Topic, testing


def test_an_order_starts_a_run_with_its_customer_as_the_key():
    order = testing.event(Topic("shop.orders"), {"id": "o-1", "customer": "alice"})
    (run,) = testing.feed(fulfil, [order]).runs
    assert (run.state, run.key, run.params) == ("success", "alice", {"order": "o-1"})


def test_producing_names_the_workflows_that_read_the_topic():
    with Client() as client:
        client.deploy("sample.py")
    assert place_order() == ["fulfil"]
