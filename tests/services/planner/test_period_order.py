"""Of the runs of one period, the last to end is the one that was requested last."""

import json

import pytest

from headrace import Asset, empty, workflow
from headrace_events.messages.operations import RepairRun
from headrace_events.messages.runs import Backfill, ByHand
from headrace_model.errors import BadValue
from tests.support.planning import Planning, failure

DAILY = Asset("clicks", period="hour").complete("day")
EVENT = {"id": "1", "kind": "asset", "name": "clicks", "data": {}, "time": "2026-02-05T00:00:00Z"}
BACKFILL = Backfill("b", outlets=True, concurrency=1, is_dependant=True)


def planning(on=DAILY):
    return Planning(workflow(lambda: empty("work"), name="flow", on=on, max_concurrent_runs=4))


def start(world, run_id, day="2026-02-05", versions=None, **more):
    """By default, its update is later than those of the runs before it."""
    events = [
        EVENT | {"name": asset, "data": number, "routed_at": f"2026-02-06T00:00:0{number}Z"}
        for asset, number in (versions or {"clicks": len(world.runs)}).items()
    ]
    world.start(run_id, events=events, partition=day, **more)


def repair(world, run_id):
    world.send(RepairRun("request", "flow", "ana", run_id))


def test_a_correction_waits_for_its_periods_run_and_other_periods_do_not():
    world = planning()
    start(world, "first")
    start(world, "correction")
    start(world, "other", "2026-02-06")
    assert [world.state(it) for it in world.runs] == ["running", "queued", "running"]
    assert world.runs["correction"].reason == "An earlier run for 2026-02-05 has not ended."
    world.end("work", run_id="first")
    assert world.state("correction") == "running"


def test_partitions_of_an_asset_with_no_period_still_run_side_by_side():
    world = planning(Asset("clicks"))
    start(world, "first")
    start(world, "second")
    assert world.state("second") == "running"


@pytest.mark.parametrize(("older", "newer"), [(BACKFILL, None), (None, BACKFILL)])
def test_a_newer_run_replaces_one_in_another_queue_which_could_end_after_it(older, newer):
    world = planning()
    start(world, "ahead", "2026-02-04", backfill=older)
    start(world, "older", backfill=older)
    start(world, "newer", backfill=newer)
    world.finish()
    assert [world.state(it) for it in world.runs] == ["success", "cancelled", "success"]
    assert "Replaced by run newer" in world.runs["older"].reason
    assert world.driver.state.scan("unfinished-of-period/") == []


def test_a_backfill_does_not_run_two_versions_of_a_period_side_by_side():
    world = planning()
    for run_id in ("older", "newer"):
        start(world, run_id, backfill=Backfill("b", True, concurrency=4, is_dependant=True))
    world.finish()
    assert [world.state(it) for it in world.runs] == ["cancelled", "success"]


def test_with_alternatives_the_newer_run_takes_over_the_other_sides_of_the_older():
    world = planning(DAILY | Asset("views", period="hour").complete("day"))
    start(world, "ahead", "2026-02-04", backfill=BACKFILL)
    start(world, "older", versions={"clicks": 1, "views": 1}, backfill=BACKFILL)
    start(world, "newer", versions={"clicks": 2})
    world.finish()
    assert [world.state(it) for it in world.runs] == ["success", "cancelled", "success"]
    events = json.loads(world.runs["newer"].events)
    assert {each["name"]: each["data"] for each in events} == {"clicks": 2, "views": 1}


def test_runs_for_different_sides_of_an_alternative_both_go_on():
    world = planning(DAILY | Asset("views", period="hour").complete("day"))
    start(world, "one", versions={"views": 1}, backfill=BACKFILL)
    start(world, "other", versions={"clicks": 2})
    assert [world.state(it) for it in world.runs] == ["running", "running"]


def test_a_run_whose_parts_have_been_corrected_is_not_repaired():
    world = planning()
    for run_id in ("older", "newer"):
        start(world, run_id)
        world.end("work", failure(), run_id)
    with pytest.raises(BadValue, match="Run newer has later updates of 2026-02-05"):
        repair(world, "older")
    repair(world, "newer")
    assert [world.state(it) for it in world.runs] == ["failed", "running"]


def test_a_repaired_run_is_replaced_like_any_other():
    world = planning()
    start(world, "older", backfill=BACKFILL)
    world.end("work", failure(), "older")
    repair(world, "older")
    start(world, "newer")
    world.finish()
    assert [world.state(it) for it in world.runs] == ["cancelled", "success"]


def test_a_run_by_hand_gives_way_to_a_correction_that_overtook_it_and_not_to_an_equal():
    world, asked = planning(), Backfill("b", outlets=True, concurrency=1)
    start(world, "live", versions={"clicks": 2})
    start(world, "overtaken", versions={"clicks": 1}, by_hand=ByHand("ana"))
    start(world, "equal", versions={"clicks": 2}, backfill=asked)
    assert [world.state(it) for it in world.runs] == ["running", "skipped", "running"]
