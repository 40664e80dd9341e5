from headrace import Topic, testing


def test_an_order_is_charged():
    order = testing.event(Topic("orders"), {"shop": "north", "total": 5})
    (run,) = testing.feed(bill, [order]).runs
    assert (run.key, run.tasks["charge"].result) == ("north", 500)
