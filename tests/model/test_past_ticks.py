"""A deploy that would run the past. It is noon UTC on 1 March 2026."""

import msgspec
import pytest
from msgspec.structs import replace

from headrace_events.installation.catalog import decode_definitions
from headrace_events.messages.operations import DiscardEvents, SetPaused
from tests.support.triggering import HOUR, HOURLY, Triggering, hours

RESUME = SetPaused("r", "flow", "me", paused=False)


def deploy(world, start="2026-03-01T10:00", catchup="all"):
    deployment = world.deployment(HOURLY, catchup=catchup, start=start)
    (plain,) = decode_definitions(world.driver.unpack(deployment.definitions))
    dag = replace(plain, trigger=replace(plain.trigger, pauses_for_past_ticks=True))
    packed = world.driver.pack(msgspec.json.encode([dag]))
    return world.send(replace(deployment, definitions=packed))


def started(runs):
    return hours([run for run in runs if not run.skip_because])


@pytest.mark.parametrize(("discards", "expected"), [(False, [10, 11, 12]), (True, [])])
def test_past_ticks_wait_until_they_are_resumed_or_discarded(discards, expected):
    world = Triggering()
    assert deploy(world) + world.advance(1) == []
    if discards:
        world.send(DiscardEvents("d", "flow", "me"))
    assert started(world.send(RESUME)) == expected
    assert started(deploy(world, "2026-03-01T09:00") + world.advance(HOUR)) == [13]


def test_with_no_past_ticks_it_is_armed():
    world = Triggering()
    assert started(deploy(world, "2026-03-01T12:30") + world.advance(HOUR)) == [13]


def test_it_pauses_too_if_it_was_first_deployed_with_no_schedule():
    world = Triggering()
    world.deploy(None)
    assert deploy(world) + world.advance(1) == []
    assert started(world.send(RESUME)) == [10, 11, 12]


@pytest.mark.parametrize(
    ("edit", "expected"), [({"start": "2026-03-01T11:30"}, [12]), ({"catchup": "latest"}, [])]
)
def test_a_deploy_during_the_pause_skips_the_ticks_that_it_no_longer_asks_for(edit, expected):
    world = Triggering()
    deploy(world)
    world.advance(1)
    (record,) = deploy(world, **edit)
    assert record.skip_because
    assert started(world.send(RESUME)) == expected
    assert started(world.advance(HOUR)) == [13]


def test_discarding_all_takes_in_the_past_ticks_that_are_not_held_yet():
    world = Triggering()
    world.send = world.driver.feed  # the service reads its input before it fires timers
    deploy(world)
    del world.send
    world.driver.fire_one()
    world.send(DiscardEvents("d", "flow", "me"))
    assert started(world.send(RESUME) + world.advance(HOUR)) == [13]
