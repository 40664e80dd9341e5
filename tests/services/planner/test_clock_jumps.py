"""A run's timers keep their durations when the clock jumps, and through a restart."""

from datetime import timedelta

import pytest

from headrace import sleep, task, wait_for_event, workflow
from tests.support.listening import HOUR, MINUTE, PAYMENTS, Listening
from tests.support.planning import Planning, failure

pytestmark = pytest.mark.parametrize("by", [5 * HOUR, -5 * HOUR])


@task(retries=1, retry_delay="30m")
def flaky(): ...


def jump(world, seconds):
    world.note(world.driver.jump(timedelta(seconds=seconds)))
    world.driver.restore()


def waiting():
    flow = workflow(lambda: wait_for_event(PAYMENTS, timeout="30m"), name="flow")
    return Listening(flow).order("r")


@pytest.mark.parametrize(
    ("start", "outcome"),
    [
        (lambda: Planning(workflow(lambda: sleep("30m"), name="f")).start(), "success"),
        (
            lambda: Planning(workflow(lambda: sleep("1d"), name="f", timeout="30m")).start(),
            "failed",
        ),
        (waiting, "failed"),
    ],
    ids=["sleep", "timeout", "event wait"],
)
def test_a_timer_outlasts_a_jump_and_its_return(start, outcome, by):
    world = start()
    for seconds in (by, -by, by):
        jump(world, seconds)
        world.advance(10 * MINUTE - 1)
    assert world.state() == "running"
    world.advance(3)
    assert world.state() == outcome


def test_a_retry_delay_that_began_during_a_jump_outlasts_it(by):
    world = Planning(workflow(lambda: flaky(), name="f")).start()
    jump(world, by)
    world.end("flaky", failure())
    jump(world, -by)
    world.advance(30 * MINUTE - 1)
    assert world.running() == []
    world.advance(1)
    assert world.running() == ["flaky"]


def test_an_event_after_a_jump_ends_a_wait_from_before_it(by):
    world = waiting()
    jump(world, by)
    world.advance(29 * MINUTE)
    world.read(PAYMENTS, "r")
    assert world.state() == "success"
