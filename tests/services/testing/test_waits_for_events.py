"""Waits for events and `cancel_on` in headrace.testing, with skipped time."""

from datetime import timedelta

import pytest

from headrace import Asset, Topic, Webhook, empty, sensor, task, testing, wait_for_event, workflow
from headrace.testing import event

orders = Topic("orders").key_by("data.id")
payments = Topic("payments").key_by("data.order")
withdrawals = Webhook("withdrawals", secret="hook").key_by("data.order")


@task
def ship(payment):
    return payment["cents"]


@workflow(on=orders, cancel_on=withdrawals)
def fulfil():
    ship(wait_for_event(payments, timeout="1h", name="paid"))


@workflow
def collect(order: int):
    ship(wait_for_event(payments, key=order))


def test_each_order_is_paid_withdrawn_or_times_out():
    fed = testing.feed(
        fulfil,
        [
            *(event(orders, {"id": id}, at="1m") for id in (1, 2, 3, 4, 5)),
            event(payments, {"order": 1, "cents": 10}),
            event(payments, {"order": 2, "cents": 20}, at="61m"),
            event(payments, {"order": 3, "cents": 30}, at="62m"),
            event(withdrawals, {"order": 4}, at="5m"),
            event(withdrawals, {"order": 5}),
        ],
    )
    assert [(run.key, run.state, run.tasks["ship"].result) for run in fed.runs] == [
        ("1", "success", 10),
        ("2", "success", 20),
        ("3", "failed", None),
        ("4", "cancelled", None),
        ("5", "failed", None),
    ]
    assert fed.runs[2].elapsed == timedelta(hours=1)


def test_one_run_is_fed_the_event_that_it_waits_for():
    paid = event(payments, {"order": "7", "cents": 5}, at="30d")
    run = testing.run(collect, {"order": 7}, feed=[paid])
    assert (run.tasks["ship"].result, run.elapsed) == (5, timedelta(days=30))


def test_a_wait_that_nothing_feeds_says_so():
    with pytest.raises(testing.NeverEnds, match="waits for an event with the key '7'"):
        testing.run(collect, {"order": 7})


def test_a_tasks_outlet_ends_a_wait():
    @workflow
    def flow():
        empty(outlets=["ready"])
        wait_for_event(Asset("ready").key_by("'any'"), key="any")

    assert testing.run(flow).state == "success"


def test_a_kept_event_does_not_keep_a_hopeless_sensor_polling():
    polls = []

    @sensor(every="1m")
    def never():
        polls.append(1)
        return False

    @workflow
    def flow():
        wait_for_event(payments, key=1) >> never()

    with pytest.raises(testing.NeverEnds):
        testing.run(flow, feed=[event(payments, {"order": 1})], max_polls=3)
    assert len(polls) == 3


def test_a_newer_event_of_one_topic_cancels_the_run_of_the_one_before():
    @workflow(on=orders, cancel_on=orders)
    def flow():
        wait_for_event(payments)

    placed = [event(orders, {"id": 1})] * 2
    fed = testing.feed(flow, [*placed, event(payments, {"order": 1}, at="1m")])
    assert [run.state for run in fed.runs] == ["cancelled", "success"]
