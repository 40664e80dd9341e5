"""`testing.feed` with several workflows, which start each other."""

import pytest

from headrace import Asset, RunFinished, context, empty, task, testing, workflow
from headrace_model.errors import DefinitionError

CLICKS, TOTALS = Asset("clicks", period="hour"), Asset("totals", period="day")
HOURS = [f"2026-01-{day:02}T{hour:02}" for day in range(1, 32) for hour in range(24)]


@task
def add_up():
    total = sum(event.data for event in context().events)
    if context().workflow == "daily":
        context().emit(TOTALS, total)
    return total


@workflow(on=CLICKS.complete("day"))
def daily():
    add_up()


@workflow(on=TOTALS.complete("month"))
def monthly():
    add_up()


def updates(hours):
    return [testing.event(CLICKS, 1, partition=hour) for hour in hours]


def totals(fed, name):
    return [(it.partition, it.tasks["add_up"].result) for it in fed.runs if it.workflow == name]


def test_a_month_of_hours_goes_through_days_to_the_month_and_so_does_a_correction():
    correction = testing.event(CLICKS, 11, partition="2026-01-05T07", at="1h")
    fed = testing.feed([daily, monthly], [*updates(HOURS), correction])
    days = [(f"2026-01-{day:02}", 24) for day in range(1, 32)]
    assert totals(fed, "daily") == [*days, ("2026-01-05", 34)]
    assert totals(fed, "monthly") == [("2026-01", 744), ("2026-01", 754)]
    assert fed.pending == 0


def test_23_hours_start_no_daily_and_no_monthly_run():
    fed = testing.feed([daily, monthly], updates(HOURS[:23]))
    assert (fed.runs, fed.pending) == ([], 23)
    assert fed.missing["daily"][0].endswith("which lacks 2026-01-01T23")


def test_the_end_of_a_run_starts_its_follower():
    follower = workflow(lambda: empty(), name="follower", on=RunFinished("daily"))
    fed = testing.feed([daily, follower], updates(HOURS[:24]))
    assert [(run.workflow, run.partition) for run in fed.runs] == [
        ("daily", "2026-01-01"),
        ("follower", "2026-01-01"),
    ]


def test_a_cycle_is_stopped():
    ping, pong = Asset("ping"), Asset("pong")
    one = workflow(lambda: empty(outlets=[pong]), name="one", on=ping, allow_cycle=True)
    other = workflow(lambda: empty(outlets=[ping]), name="other", on=pong)
    with pytest.raises(testing.NeverEnds, match="go on starting each other"):
        testing.feed([one, other], [testing.event(ping)])


def test_a_roll_up_that_a_deploy_would_refuse_is_refused():
    flow = workflow(lambda: empty(), name="flow", on=TOTALS.complete("day"))
    with pytest.raises(DefinitionError, match="longer than the asset's own"):
        testing.feed(flow)
