"""What the planner is told of a pause and a discard."""

from msgspec.structs import replace

from headrace import Asset
from headrace_events.messages.operations import DiscardEvents, DiscardQueued, SetPaused
from headrace_events.messages.runs import PauseChanged
from tests.support.cores import only
from tests.support.triggering import Triggering


def paused():
    world = Triggering(Asset("a"))
    world.send(SetPaused("1", "flow", "me", paused=True))
    return world


def told(world):
    return [each.paused for each in only(PauseChanged, world.messages)]


def test_the_planner_hears_of_each_change_once():
    world = paused()
    world.down_for(1)
    world.send(SetPaused("2", "flow", "me", paused=True))
    world.send(SetPaused("3", "flow", "me", paused=False))
    assert told(world) == [True, False]


def test_the_planner_hears_of_a_pause_that_an_earlier_version_stored():
    world = Triggering(Asset("a"))
    world.driver.state["hold/flow"] = b'{"paused_by":"me","head":0,"tail":0}'
    world.down_for(1)
    world.update("a", "a1")
    assert told(world) == [True]
    assert world.taken(world.send(SetPaused("2", "flow", "me", paused=False))) == [["a1"]]
    assert told(world) == [True, False]


def test_only_a_discard_of_everything_reaches_queued_runs():
    world = paused()
    for id in "xyz":
        world.update("a", id)
    world.send(DiscardEvents("2", "flow", "me", ("x",)))
    world.send(DiscardEvents("3", "flow", "me", asset="b"))
    world.send(DiscardEvents("4", "flow", "me"))
    assert only(DiscardQueued, world.messages) == [DiscardQueued("4", "flow", "me", 2)]


def test_removing_a_paused_workflow_drops_its_held_runs_and_it_comes_back_unpaused():
    world = paused()
    world.send(replace(world.deployment(Asset("a"), name="other"), id="removal"))
    assert (len(only(DiscardQueued, world.messages)), told(world)) == (1, [True])
    world.deploy(Asset("a"))
    assert told(world) == [True, False]
