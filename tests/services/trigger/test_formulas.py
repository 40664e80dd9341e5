"""Which events make a run, and that each is accounted for."""

import json
import random
from collections import Counter
from datetime import timedelta

import pytest

from headrace import Asset, Continuous, Cron, RunFinished
from headrace_events.messages.cause import Cause
from headrace_events.messages.operations import DiscardEvents, SetPaused
from headrace_events.messages.public import Alert, AssetUpdate
from headrace_events.processor.step import Origin
from headrace_events.records import Partition
from headrace_model.errors import BadValue
from tests.support.cores import START, only
from tests.support.triggering import Triggering

A, B, C = Asset("a"), Asset("b"), Asset("c")


def test_a_repeated_id_is_ignored_but_only_for_its_own_asset():
    world = Triggering(A | B)
    updates = [("a", "1"), ("a", "1"), ("b", "1"), ("a", None), ("a", None), ("c", "2")]
    assert [len(world.update(*update)) for update in updates] == [1, 0, 1, 1, 1, 0]
    world.driver.restore()
    assert world.update("a", "1") == []


def test_an_update_from_before_the_workflow_listened_is_not_for_it_even_if_read_later():
    world = Triggering()
    world.offset = 5
    world.deploy(A)
    world.offset = 9
    world.deploy(A | B)
    assert [len(world.update("a", offset=offset)) for offset in (4, 5)] == [0, 1]
    assert [len(world.update("b", offset=offset)) for offset in (8, 9)] == [0, 1]


def test_and_waits_for_every_side_and_takes_all_that_is_pending():
    world = Triggering(A & B)
    assert world.update("a", "a1") + world.update("a", "a2") == []
    assert world.taken(world.update("b", "b1")) == [["a1", "a2", "b1"]]
    assert world.update("b", "b2") == []


def test_an_alternative_leaves_the_other_sides_events_pending():
    world = Triggering((A & B) | C)
    world.update("a", "a1")
    assert world.taken(world.update("c", "c1")) == [["c1"]]
    assert world.taken(world.update("b", "b1")) == [["a1", "b1"]]


def test_partitions_join_only_their_own_and_a_correction_runs_one_again():
    world = Triggering(A & B)
    assert world.update("a", "a1", "2026-01-01") + world.update("b", "b2", "2026-01-02") == []
    (run,) = world.update("b", "b1", "2026-01-01")
    assert world.taken([run]) == [["a1", "b1"]]
    assert (run.partition, run.logical_time) == ("2026-01-01", START.replace(month=1, hour=0))
    assert world.taken(world.update("a", "fix", "2026-01-01")) == [["fix", "(b1)"]]


def test_a_side_without_partitions_matches_all_that_wait():
    world = Triggering(A & Cron("0 13 * * *"))
    world.update("a", "a1", "p1")
    world.update("a", "a2", "p2")
    runs = world.advance(3600)
    assert world.taken(runs) == [["a1", "tick"], ["a2", "(tick)"]]
    assert {run.logical_time for run in runs} == {START.replace(hour=13)}
    assert world.update("a", "a3", "p3") == []


def test_a_tick_that_is_still_unmatched_at_the_next_lapses_on_the_record():
    world = Triggering(A & Cron("0 * * * *"))
    assert world.advance(3600) == []
    (lapsed,) = world.advance(3600)
    assert "lapsed" in lapsed.skip_because
    assert "waiting for: asset a" in lapsed.skip_because
    (run,) = world.update("a", "a1")
    assert run.logical_time == START.replace(hour=14)


def test_a_deploy_accounts_for_pending_events():
    world = Triggering(A & B & C)
    world.update("a", "a1")
    world.update("b", "b1")
    dropped, run = world.deploy(A)
    assert world.taken([dropped, run]) == [["b1"], ["a1"]]
    assert (dropped.skip_because, run.skip_because) == (
        "A deploy removed the trigger asset b.",
        None,
    )


def test_every_update_is_consumed_exactly_once_under_random_formulas():
    def formula(chance, depth):
        if not depth or chance.random() < 0.25:
            return chance.choice([A, B, C, Cron("* * * * *")])
        left, right = formula(chance, depth - 1), formula(chance, depth - 1)
        return left & right if chance.random() < 0.6 else left | right

    for seed in range(200):
        chance = random.Random(seed)
        world, sent, runs = Triggering(on := formula(chance, 3)), [], []
        for number in range(25):
            asset = chance.choice("abc")
            runs += world.update(asset, str(number), chance.choice([None, None, "p", "q"]))
            sent += [str(number)] if f"asset {asset}" in repr(on) else []
            runs += world.advance(chance.choice([0, 0, 45]))
            if chance.random() < 0.1:
                world.driver.restore()
        runs += world.deploy(None)  # whatever is still pending must now show in history
        consumed = Counter(id for run in world.taken(runs) for id in run if id.isdigit())
        assert consumed == Counter(sent), f"seed {seed}: {on}"
        assert len({run.run_id for run in runs}) == len(runs)


def test_run_finished_fires_on_the_states_that_it_names():
    world = Triggering(RunFinished("other", state=["failed", "cancelled"]))
    world.advance(1)
    states = ("running", "success", "failed", "cancelled")
    assert [len(world.run_status(state, workflow="other")) for state in states] == [0, 0, 1, 1]


def test_continuous_keeps_one_run_alive_and_backs_off_after_failures():
    world = Triggering()
    (run,) = world.deploy(Continuous())
    assert world.run_status("success", "a manual run") == []
    for pause in (1, 2, 4):
        assert world.run_status("failed", run.run_id) + world.advance(pause - 0.1) == []
        (run,) = world.advance(0.1)
    assert world.deploy(Continuous()) == []
    world.advance(1)
    assert len(world.run_status("success", run.run_id)) == 1


def test_a_deadline_names_the_missing_inputs_although_no_run_exists():
    world = Triggering(A & B & C, deadline=Cron("0 13 * * *"))
    world.update("b", partition="2026-03-01")
    assert world.advance(3600) == []
    (late,) = only(Alert, world.messages)
    assert (late.state, late.run_id) == ("late", None)
    assert late.triggers == ("asset a for 2026-03-01", "asset c for 2026-03-01")


def test_a_deadline_is_met_only_by_a_success_since_the_last_one():
    world = Triggering(A, deadline=Cron("0 * * * *"))
    world.run_status("success")
    world.advance(3601)
    assert only(Alert, world.messages) == []
    world.run_status("running", "slow")
    world.advance(3600)
    (late,) = only(Alert, world.messages)
    assert late.run_id == "slow"


def test_a_success_for_an_old_date_does_not_hide_that_today_is_late():
    world = Triggering(A & B, deadline=Cron("0 13 * * *"))
    first = world.driver.now.date()

    def day(number, arrives, succeeds):
        """The alerts at the deadline of a day, in which `a` is on time and `b` may not be."""
        world.messages.clear()
        for asset, offset in [("a", number), *arrives]:
            world.update(asset, partition=str(first + timedelta(offset)))
        for offset in succeeds:
            world.run_status("success", partition=str(first + timedelta(offset)))
        world.advance(24 * 3600 if number else 3601)
        return [alert.triggers for alert in only(Alert, world.messages)]

    def lacks_b(number):
        return [(f"asset b for {first + timedelta(number)}",)]

    assert day(0, [], []) == lacks_b(0)
    assert day(1, [("b", 0)], [0]) == lacks_b(1)  # a day behind
    assert day(2, [("b", 1), ("b", 2)], [1, 2]) == []  # caught up
    assert day(3, [("a", -30), ("b", -30)], [-30]) == lacks_b(3)  # a backfill of its inputs
    assert day(4, [("b", 4), ("b", 5)], [4]) == []  # tomorrow's input is early
    assert day(5, [], [5]) == []


def test_a_deployment_that_takes_anothers_name_changes_nothing():
    world = Triggering(A)
    world.deploy(B, project="intruder")
    assert [len(world.update(asset)) for asset in "ab"] == [1, 0]


@pytest.mark.parametrize("paused", [False, True], ids=["down", "paused"])
def test_a_tick_that_should_have_lapsed_takes_no_later_event(paused):
    world = Triggering(A & Cron("0 * * * *"))
    world.advance(3600)
    if paused:
        world.send(SetPaused("1", "flow", "on call", paused=True))
    world.driver.now += timedelta(hours=3.5)
    runs = world.update("a", "a1") + world.send(SetPaused("2", "flow", "on call", paused=False))
    runs += world.advance(3600)
    assert [run.logical_time.hour for run in runs if not run.skip_because] == [17 if paused else 16]


def test_an_update_that_is_read_late_keeps_the_time_of_its_publishing():
    world = Triggering(A)
    world.driver.now += timedelta(days=1)
    (run,) = world.send(
        AssetUpdate("a", cause=Cause(START)),  # as `emit` sends it
        Origin(Partition("asset-updates", 0), 0, START.timestamp()),
    )
    assert run.logical_time == START


def test_a_correction_cites_a_side_without_partitions_until_that_trigger_is_removed():
    world = Triggering(A & B)
    world.update("a", "a1", "p")
    world.update("b", "b1")
    assert world.taken(world.update("a", "fix", "p")) == [["fix", "(b1)"]]
    assert world.deploy(A & C) + world.deploy(A & B) + world.update("a", "again", "p") == []


def test_nothing_starts_during_a_pause_and_a_continuous_workflow_cannot_be_discarded_dead():
    world = Triggering(A & B)
    world.update("a", "a1")
    world.send(SetPaused("1", "flow", "on call", paused=True))
    assert world.deploy(A | B | Continuous()) == []
    world.update("b", "b1")
    assert world.taken(world.send(DiscardEvents("2", "flow", "on call"))) == [["b1"], ["a1"]]
    (run,) = world.send(SetPaused("3", "flow", "on call", paused=False))
    assert '"kind":"continuous"' in run.events.json


@pytest.mark.parametrize("paused", [False, True])
def test_an_id_that_two_assets_share_is_discarded_only_with_its_asset(paused):
    world = Triggering(A & B & C)
    world.send(SetPaused("1", "flow", "on call", paused=paused))
    world.update("a", "monday")
    world.update("b", "monday")
    with pytest.raises(BadValue, match=r"'monday' .* asset a, asset b\. .*--asset"):
        world.send(DiscardEvents("2", "flow", "on call", ("monday",)))
    with pytest.raises(BadValue, match="no pending event 'monday' of the asset c"):
        world.send(DiscardEvents("3", "flow", "on call", ("monday",), asset="c"))
    (dropped,) = world.send(DiscardEvents("4", "flow", "on call", ("monday",), asset="b"))
    assert [event["name"] for event in json.loads(dropped.events.json)] == ["b"]
    world.send(SetPaused("5", "flow", "on call", paused=False))
    world.update("b", "b1")
    assert world.taken(world.update("c", "c1")) == [["monday", "b1", "c1"]]


def test_discarding_all_of_one_asset_leaves_the_others():
    world = Triggering(A & B & C)
    for asset, id in [("a", "a1"), ("a", "a2"), ("b", "b1")]:
        world.update(asset, id)
    assert world.taken(world.send(DiscardEvents("1", "flow", "me", asset="a"))) == [["a1", "a2"]]


def test_two_assets_updates_with_one_id_at_one_moment_are_two_runs():
    world = Triggering(A | B)
    first, second = world.update("a", "monday") + world.update("b", "monday")
    assert first.run_id != second.run_id


def test_editing_a_deadline_forgets_no_success():
    world = Triggering(A, deadline=Cron("0 13 * * *"))
    world.run_status("success")
    world.deploy(A, deadline=Cron("0 14 * * *"))
    world.advance(3 * 3600)
    assert only(Alert, world.messages) == []


@pytest.mark.parametrize(
    ("done", "waiting"),
    [
        ("2026-01", "2026-02"),
        ("2026-02-27/eu", "2026-02-28/eu"),
        ("2026-02-28/eu", "2026-02-28/us"),
    ],
)
def test_a_success_does_not_hide_that_a_new_month_or_another_segment_is_late(done, waiting):
    world = Triggering(A & B, deadline=Cron("0 13 * * *"))
    world.run_status("success", partition=done)
    world.advance(3601)
    world.update("a", partition=waiting)
    world.run_status("success", partition=done)
    world.advance(24 * 3600)
    assert [it.triggers for it in only(Alert, world.messages)] == [(f"asset b for {waiting}",)]
