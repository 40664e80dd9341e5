"""Of the runs of one period, the last to end is the one that was requested last."""

import pytest

from headrace import Asset, empty, workflow
from headrace_events.messages.runs import Backfill
from tests.support.planning import Planning

DAILY = Asset("clicks", period="hour").complete("day")
EVENT = {"id": "1", "kind": "asset", "name": "clicks", "data": {}, "time": "2026-02-05T00:00:00Z"}
BACKFILL = Backfill("b", outlets=True, concurrency=1)


def planning(on=DAILY):
    return Planning(workflow(lambda: empty("work"), name="flow", on=on, max_concurrent_runs=4))


def start(world, run_id, day="2026-02-05", **more):
    world.start(run_id, events=[EVENT], partition=day, **more)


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
