"""Schedules, deadlines and batches when the clock jumps. It starts at 12:00."""

import random
from datetime import timedelta

import pytest

from headrace import Asset, Cron, Every, RunFinished
from headrace_events.messages.public import Alert
from headrace_events.processor.step import Step
from headrace_trigger.core.operations import state_of
from tests.support.cores import only
from tests.support.triggering import DAY, HOUR, HOURLY, Triggering, hours


def jump(flow, seconds):
    messages = flow.driver.jump(timedelta(seconds=seconds))
    assert messages == []
    flow.driver.restore()
    return flow.advance(0)


def state(flow):
    definition = flow.driver.machine.core.deployed["flow"].definition
    return state_of(Step(flow.driver.machine, flow.driver.now), definition, with_events=False)


@pytest.mark.parametrize("catchup", ["all", "latest", "none"])
@pytest.mark.parametrize("by", [3.5 * HOUR, -3.5 * HOUR, 3650.01 * DAY, -3650.01 * DAY])
def test_a_brief_jump_changes_nothing(catchup, by):
    flow = Triggering(HOURLY, catchup=catchup)
    assert hours(flow.advance(HOUR + 60)) == [13]
    assert jump(flow, by) + flow.advance(5) + jump(flow, -by) == []
    assert state(flow).clock_note is None
    assert hours(flow.advance(2 * HOUR)) == [14, 15]


@pytest.mark.parametrize(
    ("catchup", "expected"), [("all", [13, 14, 15]), ("latest", [-13, 15]), ("none", [-13])]
)
def test_a_lasting_jump_forward_follows_catchup(catchup, expected):
    flow = Triggering(HOURLY, catchup=catchup)
    assert jump(flow, 3.5 * HOUR) == []
    assert "jumped forward by 3h30m" in state(flow).clock_note
    runs = flow.advance(10)
    assert hours(runs) == expected
    assert all("clock jumped" in run.skip_because for run in runs if run.skip_because)
    assert hours(flow.advance(HOUR)) == [16]


def test_ten_years_are_one_skipped_run_and_are_not_used_up():
    flow = Triggering(HOURLY, catchup="all")
    [skipped] = jump(flow, 3650 * DAY + 60) + flow.advance(10)
    assert "run a backfill" in skipped.skip_because
    assert hours(flow.advance(HOUR)) == [13]
    assert hours(jump(flow, -3650 * DAY) + flow.advance(HOUR)) == [14]


def test_a_tick_that_ran_early_does_not_run_again_and_why_says_so():
    flow = Triggering(HOURLY)
    assert hours(jump(flow, 3.5 * HOUR) + flow.advance(60)) == [-13, 15]
    assert hours(jump(flow, -3.5 * HOUR) + flow.advance(2 * HOUR)) == [13, 14]
    assert state(flow).next_tick.hour == 16
    assert "up to 2026-03-01T15:00:00+00:00 ran before" in state(flow).clock_note
    flow.deploy(Cron("0,0 * * * *"))
    assert hours(flow.advance(2 * HOUR)) == [16]


def test_a_machine_that_started_with_a_fast_clock_goes_on_once_it_is_put_right():
    flow = Triggering(HOURLY)
    assert hours(flow.advance(HOUR) + flow.down_for(3 * HOUR)) == [13, -14, -15, 16]
    assert hours(jump(flow, -3 * HOUR) + flow.advance(4 * HOUR)) == [14, 15, 17]


def test_a_deploy_from_a_machine_whose_clock_is_fast_starts_now():
    flow = Triggering()
    flow.driver.now += timedelta(days=1)
    deployment = flow.deployment(HOURLY)
    flow.driver.now -= timedelta(days=1)
    flow.send(deployment)
    assert hours(flow.advance(HOUR)) == [13]


@pytest.mark.parametrize("catchup", ["all", "latest", "none"])
def test_no_tick_runs_twice_and_the_next_is_as_promised(catchup):
    for seed in range(15):
        chance, runs = random.Random(seed), []
        flow = Triggering(Every("1m") | Cron("*/7 * * * *"), catchup=catchup)
        for _ in range(8):
            runs += jump(flow, chance.choice((-1, 1)) * chance.choice((2, 100, 900, 30 * DAY)))
            runs += flow.advance(chance.choice((3, 200)))
        runs += flow.advance(10)
        promised = state(flow).next_tick
        coming = flow.advance((promised - flow.driver.now).total_seconds())
        assert {run.logical_time for run in coming} == {promised}, seed
        ran = [flow.driver.unpack(run.events) for run in runs + coming if not run.skip_because]
        assert len(ran) == len(set(ran)), seed


def test_a_jump_raises_one_late_alert_and_only_if_it_lasts():
    flow = Triggering(Asset("a"), deadline=Cron("0 13 * * *"))
    jump(flow, 3650 * DAY), flow.advance(5), jump(flow, -3650 * DAY), flow.advance(60)
    assert only(Alert, flow.messages) == []
    jump(flow, 3650 * DAY), flow.advance(60)
    assert len(only(Alert, flow.messages)) == 1
    jump(flow, -3650 * DAY), flow.advance(HOUR)
    assert len(only(Alert, flow.messages)) == 2


@pytest.mark.parametrize("by", [HOUR, -HOUR])
@pytest.mark.parametrize(
    ("on", "left"), [(Asset("a").batch(9, wait="60s"), 40), (Asset("a").debounce("60s"), 60)]
)
def test_a_batch_keeps_its_wait(on, left, by):
    flow = Triggering(on)
    assert flow.update("a", "1") + flow.advance(20) + jump(flow, by) + flow.update("a", "2") == []
    assert flow.advance(left - 0.1) == []
    assert flow.taken(flow.advance(0.1)) == [["1", "2"]]


def test_a_follower_misses_no_run_while_the_clock_comes_up_to_its_deploy_again():
    flow = Triggering(RunFinished("first"))
    jump(flow, -HOUR)
    for number, seconds in enumerate((0, HOUR - 30, 60)):
        flow.advance(seconds)
        assert len(flow.run_status("success", f"run-{number}", "first")) == 1
