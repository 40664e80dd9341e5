"""A run that follows another takes its key, unless that would keep a join from ever firing."""

import pytest
from msgspec.structs import replace

from headrace import Asset, RunFinished
from headrace_events.messages.public import RunStatus
from headrace_model.states import RunState
from tests.support.triggering import Triggering

PAID, PACKED = RunFinished("pay"), RunFinished("pack")


def following(on, *with_keys):
    world = Triggering(on)
    for name in ("pay", "pack"):
        source = Asset(f"for-{name}")
        world.deploy(source.key_by("id") if name in with_keys else source, name, project=name)
    world.advance(1)
    return world


def ends(world, workflow, key):
    id, now = f"{workflow}-{key}", world.driver.now
    status = RunStatus(id, now, workflow, id, RunState.SUCCESS, "v", now)
    return world.send(replace(status, key=key))


@pytest.mark.parametrize("on", [PAID, PAID | PACKED, PAID | (PACKED & Asset("rates"))])
def test_a_follower_takes_the_key(on):
    assert [run.key for run in ends(following(on), "pay", "a")] == ["a"]


def test_the_ends_of_workflows_with_keys_are_joined_by_key():
    world = following(PAID & PACKED, "pay", "pack")
    assert ends(world, "pay", "a") + ends(world, "pack", "b") == []
    [run] = ends(world, "pack", "a")
    assert (run.key, world.taken([run])) == ("a", [["pay-a", "pack-a"]])


def test_beside_a_side_without_keys_the_join_ignores_them():
    world = following(PAID & PACKED, "pay")
    assert ends(world, "pay", "a") == []
    assert [run.key for run in ends(world, "pack", None)] == [None]


def test_the_branches_that_follow_a_workflow_with_keys_are_joined_by_key():
    world = Triggering(PAID & PACKED)
    world.deploy(Asset("orders").key_by("id"), "order", project="order")
    for name in ("pay", "pack"):
        world.deploy(RunFinished("order"), name, project=name)
    world.advance(1)
    assert ends(world, "pay", "a") + ends(world, "pack", "b") == []
    [run] = ends(world, "pack", "a")
    assert (run.key, world.taken([run])) == ("a", [["pay-a", "pack-a"]])


def test_another_join_without_keys_leaves_this_one_its_keys():
    world = following((PAID & PACKED) | (Asset("rates") & Asset("stock")), "pay", "pack")
    assert ends(world, "pay", "a") + ends(world, "pack", "b") == []
    assert [run.key for run in ends(world, "pack", "a")] == ["a"]


def test_the_statuses_of_a_workflow_are_passed_over_until_another_follows_it():
    world = Triggering()
    world.deploy(Asset("for-pay"), "pay", project="pay")
    assert world.driver.machine.core.ignores(RunStatus.topic.name, b"pay")
    assert not world.driver.machine.core.ignores("asset-updates", b"pay")
    world.deploy(PAID)
    world.advance(1)
    assert len(world.run_status("success", workflow="pay")) == 1
