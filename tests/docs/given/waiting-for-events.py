from sample import fulfil, payments, ship_or_release

from headrace import testing


def test_an_order_is_shipped_if_it_is_paid_in_time_and_else_released():
    for at, states in {
        "59m": ["success", "skipped"],
        "61m": ["upstream_failed", "success"],
    }.items():
        paid = testing.event(payments, {"order": "A-7"}, at=at)
        run = testing.run(ship_or_release, key="A-7", feed=[paid])
        assert run.state == "success"
        assert [run.tasks[name].state for name in ("ship", "release_stock")] == states


def test_a_timeout_that_is_not_handled_fails_the_run():
    assert testing.run(fulfil, key="A-7").state == "failed"


def test_in_order_an_unpaid_order_skips_its_shipping():
    for at, states in {"59m": ["success", "skipped"], "61m": ["skipped", "success"]}.items():
        paid = testing.event(payments, {"order": "A-7"}, at=at)
        run = testing.run(ship_in_order, key="A-7", feed=[paid])
        assert [run.tasks[name].state for name in ("ship", "release_stock")] == states
