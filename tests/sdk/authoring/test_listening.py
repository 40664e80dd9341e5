"""What `wait_for_event` and `cancel_on` accept, and what the trigger service is told to read."""

from datetime import timedelta

import pytest

from headrace import (
    Asset,
    Cron,
    DefinitionError,
    RunFinished,
    Topic,
    empty,
    testing,
    wait_for_event,
    workflow,
)
from headrace_model.project_rules import check_together, relations_of
from headrace_model.validation import validate
from tests.support.planning import build

ORDERS = Topic("orders").key_by("data.id")
PAID = Topic("payments").key_by("data.order")


def spec_of(body, **options):
    return build(workflow(body, name="flow", **options))


@pytest.mark.parametrize(
    ("trigger", "fix"),
    [
        (Topic("payments"), r"topic payments has none.*\.key_by"),
        (PAID | Asset("refunds"), "asset refunds has none"),
        (PAID.batch(5, "1s"), r"Leave \.batch\(5"),
        (PAID.debounce("1s"), r"Leave \.debounce"),
        (PAID | (ORDERS & PAID), r"with \| and not with &"),
        (Cron("0 * * * *"), "use sleep"),
        ("payments", "is not a trigger"),
    ],
    ids=str,
)
def test_a_trigger_that_makes_no_sense_is_refused(trigger, fix):
    with pytest.raises(DefinitionError, match=fix):
        spec_of(lambda: wait_for_event(trigger), on=ORDERS)
    with pytest.raises(DefinitionError, match=fix):
        spec_of(lambda: empty(), on=ORDERS, cancel_on=trigger)


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({"key": "data.id"}, "compared as it is written"),
        ({"key": "{{ params.id }}"}, "compared as it is written"),
        ({"key": ["a", "b"]}, "must be one value"),
        ({"key": ""}, "1 to 1,000 characters"),
        ({"lookback": "soon"}, "lookback"),
        ({"timeout": 0}, "timeout"),
    ],
)
def test_a_bad_option_is_refused(options, fix):
    with pytest.raises(DefinitionError, match=fix):
        spec_of(lambda: wait_for_event(PAID, **options), on=ORDERS)


def test_runs_that_can_have_no_key_need_one_for_the_wait_and_cannot_be_cancelled_by_one():
    spec_of(lambda: wait_for_event(PAID, key=7), on=Topic("orders"))
    with pytest.raises(DefinitionError, match="give the wait a key"):
        spec_of(lambda: wait_for_event(PAID), on=Topic("orders"))
    with pytest.raises(DefinitionError, match="cancel_on finds a run by its key"):
        spec_of(lambda: empty(), on=Topic("orders"), cancel_on=PAID)


def test_a_follower_waits_and_is_cancelled_by_the_key_that_it_takes():
    withdrawn = Topic("withdrawals").key_by("data.order")
    order = workflow(lambda: empty(), name="order", on=ORDERS)
    ship = workflow(
        lambda: wait_for_event(PAID, timeout="1h"),
        name="ship",
        on=RunFinished("order"),
        cancel_on=withdrawn,
    )
    events = [testing.event(ORDERS, {"id": id}) for id in ("unpaid", "paid", "withdrawn")]
    events += [
        testing.event(PAID, {"order": "paid"}, at="1m"),
        testing.event(withdrawn, {"order": "withdrawn"}, at="2m"),
    ]
    runs = testing.feed([order, ship], events).runs[3:]
    assert {run.key: (run.state, run.elapsed // timedelta(minutes=1)) for run in runs} == {
        "unpaid": ("failed", 60),
        "paid": ("success", 1),  # and not behind the unpaid order
        "withdrawn": ("cancelled", 2),
    }


def test_a_follower_that_takes_no_key_cannot_be_cancelled_by_one():
    with pytest.raises(DefinitionError, match="cancel_on finds a run by its key"):
        spec_of(lambda: empty(), on=RunFinished("order") & Asset("rates"), cancel_on=PAID)

    follower = spec_of(lambda: empty(), on=RunFinished("order"), cancel_on=PAID)

    def errors(**options):
        followed = build(workflow(lambda: empty(), name="order", **options))
        return check_together([followed, follower])[0]

    assert errors(on=ORDERS) == errors() == []
    (error,) = errors(on=Cron("@daily"))
    assert "the runs of 'flow' have none" in str(error)


def test_a_topic_that_is_used_both_ways_is_read_twice_and_an_asset_once():
    stock = Asset("stock").key_by("id")
    trigger = spec_of(
        lambda: wait_for_event(ORDERS | stock, lookback="2h"), on=ORDERS | stock, cancel_on=ORDERS
    ).trigger
    assert list(map(str, trigger.sources)) == [
        "topic orders",
        "asset stock",
        "topic orders (for waits)",
    ]
    assert trigger.lookback == timedelta(hours=2)


def test_waiting_for_an_asset_is_not_being_started_by_it():
    spec = spec_of(lambda: wait_for_event(Asset("stock").key_by("id")), on=ORDERS)
    assert relations_of(spec).started_by == ()


def test_old_orders_with_only_new_payments_are_a_warning():
    spec = spec_of(lambda: wait_for_event(PAID), on=Topic("orders", "earliest").key_by("id"))
    (warning,) = validate(spec)
    assert "start='earliest' too" in str(warning)
