"""A workflow that starts paused, and what its deploy says. It is noon UTC on 1 March 2026."""

from datetime import timedelta

import msgspec
import pytest
from msgspec.structs import replace

from headrace.client.deploy.first_deploys import notice_of
from headrace_events.installation.catalog import decode_definitions
from headrace_events.messages.operations import DiscardEvents, SetPaused
from headrace_model.formula import only
from headrace_model.triggers import Every, Trigger
from tests.support.triggering import HOUR, HOURLY, Triggering, hours


def deploy_paused(world, **options):
    deployment = world.deployment(HOURLY, catchup="all", start="2026-03-01T10:00", **options)
    (plain,) = decode_definitions(world.driver.unpack(deployment.definitions))
    paused = replace(plain, trigger=replace(plain.trigger, starts_paused=True))
    packed = world.driver.pack(msgspec.json.encode([paused]))
    return world.send(replace(deployment, definitions=packed))


@pytest.mark.parametrize(("discards", "expected"), [(False, [10, 11, 12]), (True, [])])
def test_past_ticks_wait_for_a_resume_and_no_later_deploy_pauses_again(discards, expected):
    world = Triggering()
    assert deploy_paused(world) + world.down_for(1) == []
    if discards:
        assert all(run.skip_because for run in world.send(DiscardEvents("d", "flow", "me")))
    assert hours(world.send(SetPaused("r", "flow", "me", paused=False))) == expected
    assert hours(deploy_paused(world, deadline=HOURLY) + world.advance(HOUR)) == [13]


def test_a_deploy_that_finds_the_workflow_armed_leaves_it_so():
    world = Triggering(HOURLY, catchup="all", start="2026-03-01T10:00")
    assert hours(deploy_paused(world) + world.advance(HOUR)) == [13]


@pytest.mark.parametrize(
    ("hours_ago", "is_paused", "says"),
    [
        (2, False, "flow catches up on 3 past ticks as soon as"),
        (0, True, "`headrace resume flow` arms it, and catches up on 1 past tick."),
        (10**5, True, "catches up on over 1,000 past ticks."),
        (-1, True, "flow starts paused. `headrace resume flow` arms it."),
        (-1, False, None),
    ],
)
def test_the_deploy_says_how_much_of_the_past_is_to_run(hours_ago, is_paused, says):
    now, hour = Triggering().driver.now, timedelta(hours=1)
    trigger = Trigger(only(Every(hour)), "all", now - hours_ago * hour, starts_paused=is_paused)
    notice = notice_of("flow", trigger, now)
    assert says in notice if says else notice is None
