"""Ticks. The clock starts at noon UTC on 1 March 2026."""

from datetime import UTC, datetime, timedelta

import pytest

from headrace import Cron, Every
from headrace_events.messages.operations import SetPaused
from tests.support.triggering import DAY, HOUR, HOURLY, Triggering, hours


def test_each_tick_fires_once_through_restarts_and_deploys():
    world = Triggering(HOURLY)
    runs = world.advance(HOUR) + world.down_for(1) + world.deploy(HOURLY, tags=["edited"])
    assert hours(runs + world.advance(2 * HOUR)) == [13, 14, 15]


@pytest.mark.parametrize(
    ("catchup", "expected"),
    [("latest", [-13, -14, 15]), ("all", [13, 14, 15]), ("none", [-13, -14, -15])],
)
def test_ticks_missed_while_down(catchup, expected):
    world = Triggering(HOURLY, catchup=catchup)
    assert hours(world.down_for(3.5 * HOUR)) == expected
    assert hours(world.advance(HOUR)) == [16]


def test_a_long_outage_of_a_fast_schedule_is_summed_up():
    runs = Triggering(Every("1s")).down_for(30 * DAY)
    assert len(runs) == 1002
    assert "So was every later one" in runs[-2].skip_because
    assert runs[-1].skip_because is None


@pytest.mark.parametrize(("catchup", "expected"), [("latest", []), ("all", [10, 11, 12])])
def test_a_deploy_starts_past_ticks_only_under_catchup_all(catchup, expected):
    world = Triggering()
    options = {"catchup": catchup, "start": "2026-03-01T10:00"}
    assert hours(world.deploy(HOURLY, **options)) == expected
    assert world.deploy(Cron("0,30 * * * *"), **options) == []


def test_start_and_end_bound_the_ticks_and_an_end_date_includes_its_day():
    world = Triggering(Cron("0 23 * * *"), start="2026-03-03", end="2026-03-04")
    assert [run.logical_time.day for run in world.advance(10 * DAY)] == [3, 4]


def test_an_interval_counts_from_start():
    world = Triggering(Every("5h"), start="2026-03-01T11:00")
    assert hours(world.advance(10 * HOUR)) == [16, 21]


def test_a_fixed_time_fires_once_a_day_across_both_clock_changes():
    runs = Triggering(Cron("30 2 * * *", timezone="Europe/Paris")).advance(300 * DAY)
    assert len({run.logical_time.date() for run in runs}) == len(runs) == 300
    assert datetime(2026, 3, 29, 1, tzinfo=UTC) in [run.logical_time for run in runs]


def test_a_removed_schedule_stops():
    world = Triggering(HOURLY)
    assert world.deploy(HOURLY, name="renamed") == []
    assert [run.workflow for run in world.advance(HOUR)] == ["renamed"]


def test_a_deploy_during_an_outage_loses_no_missed_tick():
    world = Triggering(HOURLY, catchup="all")
    world.driver.now += timedelta(hours=3.5)
    assert hours(world.deploy(HOURLY, catchup="all", end="2027-01-01")) == [13, 14, 15]


@pytest.mark.parametrize(
    "edit", [{"on": Cron("45 * * * *")}, {"on": None}, {"on": None, "name": "another"}]
)
def test_missed_ticks_are_on_record_though_their_schedule_is_gone_by_the_restart(edit):
    world = Triggering(HOURLY)
    world.driver.now += timedelta(hours=3.5)
    deployment = world.deployment(**edit)
    world.driver.now += timedelta(hours=1)
    world.driver.restore()
    missed, *others = world.send(deployment)
    assert hours([missed, *others]) == ([-13, 15] if edit["on"] is not None else [-13])
    assert missed.skip_because.endswith("every later tick too, up to 2026-03-01T15:00:00+00:00.")


def test_an_outage_during_a_pause_leaves_no_tick_off_the_record():
    world = Triggering(HOURLY)
    world.send(SetPaused("request", "flow", "someone", paused=True))
    (missed,) = world.down_for(3.5 * HOUR)
    assert missed.skip_because.endswith("every later tick too, up to 2026-03-01T15:00:00+00:00.")
    assert [run.skip_because for run in world.advance(HOUR)] == ["The workflow was paused."]
