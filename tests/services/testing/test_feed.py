"""testing.feed: events go through the real trigger core, and the runs that they start are run."""

from datetime import UTC, datetime

import pytest

from headrace import (
    Asset,
    Continuous,
    Cron,
    Topic,
    UsageError,
    Webhook,
    context,
    empty,
    task,
    testing,
    workflow,
)
from headrace.testing import event

ORDERS = Topic("shop.orders")


@task
def count_events() -> int:
    return len(context().events)


def counting(on):
    return workflow(lambda: count_events(), name="counting", on=on)


def test_only_the_events_that_pass_the_filter_start_runs():
    placed = ORDERS.where("data.status == 'placed'").key_by("data.customer")
    events = [
        event(ORDERS, {"status": "placed", "customer": 7}, at="1h", key="k"),
        event(ORDERS, {"status": "draft"}),
        event(ORDERS, {"status": "placed"}, id="bad"),
    ]

    fed = testing.feed(counting(placed), events, at="2026-03-01")

    [run] = fed.runs
    assert (run.state, run.key) == ("success", "7")
    assert run.requested_at == datetime(2026, 3, 1, 1, tzinfo=UTC)
    assert [(each.data["customer"], each.record_key) for each in run.events] == [(7, "k")]
    [reason] = fed.dead_letters
    assert "'bad'" in reason
    assert "data has no field 'customer'" in reason


def test_a_schedule_ticks_until_the_last_event_or_for_as_long_as_asked():
    flow = counting(Cron("0 * * * *") | Asset("a"))

    def hours(**options):
        fed = testing.feed(flow, [event(Asset("a"), at="90m")], at="2026-03-01", **options)
        return [f"{run.requested_at:%H:%M}" for run in fed.runs]

    assert hours() == ["01:00", "01:30"]
    assert hours(until="3h") == ["01:00", "01:30", "02:00", "03:00"]


def test_an_event_that_lacks_its_partner_is_left_pending():
    hook = Webhook("pushes", secret="hook")
    fed = testing.feed(counting(hook & Asset("a")), [event(hook, {"ref": "main"})])
    assert (fed.runs, fed.pending) == ([], 1)


def test_an_event_of_a_source_that_nothing_listens_to_is_refused():
    with pytest.raises(UsageError, match=r"not listen to topic other\. .* topic shop\.orders"):
        testing.feed(counting(ORDERS), [event(Topic("other"), {})])


@pytest.mark.parametrize("on", [None, Continuous()])
def test_a_workflow_that_events_do_not_start_is_refused(on):
    with pytest.raises(UsageError, match=r"Use testing\.run"):
        testing.feed(workflow(lambda: empty(), name="flow", on=on))


def test_the_wait_of_a_batch_is_skipped():
    events = [event(ORDERS, {}, at=at) for at in ("0s", "1s", "2s", "1h")]

    fed = testing.feed(counting(ORDERS.batch(2, wait="1d")), events, at="2026-03-01")

    assert [run.tasks["count_events"].result for run in fed.runs] == [2, 2]
    fed = testing.feed(counting(ORDERS.debounce("10m")), events, at="2026-03-01")
    assert [(f"{run.requested_at:%H:%M:%S}", len(run.events)) for run in fed.runs] == [
        ("00:10:02", 3),
        ("01:10:00", 1),
    ]


def test_a_join_by_key_gives_the_run_the_parameters_of_both_sides():
    payments = Topic("shop.payments")

    @task
    def describe(order: str, amount: float) -> str:
        return f"{context().key}: {order} for {amount}"

    @workflow(
        on=ORDERS.key_by("data.id").params(order="data.name")
        & payments.key_by("data.order").params(amount="data.amount")
    )
    def settle(order: str, amount: float) -> None:
        describe(order, amount)

    fed = testing.feed(
        settle,
        [
            event(ORDERS, {"id": 1, "name": "tea"}),
            event(ORDERS, {"id": 2, "name": "jam"}),
            event(payments, {"order": "2", "amount": 3}, at="1m"),
        ],
    )

    assert [run.tasks["describe"].result for run in fed.runs] == ["2: jam for 3.0"]
    assert fed.pending == 1
