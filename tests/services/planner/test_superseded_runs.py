"""A repair does not put old results over those of a later run that did the same work."""

import json

import pytest
from msgspec.structs import replace

from headrace import Asset, Cron, task, workflow
from headrace_events.messages.operations import PruneRuns, RepairRun, RepairRuns, Reply, TaskAddress
from headrace_events.messages.payloads import Payload
from headrace_model.errors import BadValue
from headrace_model.states import RunState, TaskState
from tests.support.cores import only
from tests.support.planning import Planning, build, failure, success

HOURLY = Cron("5 * * * *", period="hour")
HOUR = {"partition": "2026-10-10T07", "period": "hour"}
EXTRACT, STORE = (TaskAddress("extract", ()),), (TaskAddress("store", ()),)
REFUSAL = "Run new .* 2026-10-10T07.*headrace start flow --partition 2026-10-10T07"


@task
def extract():
    pass


@task
def store(rows):
    pass


def flow(region: str = "eu"):
    store(extract())


def spec(on=HOURLY):
    return build(workflow(flow, name="flow", on=on))


def event(kind, name, id="1", data=None):
    return {"id": id, "kind": kind, "name": name, "data": data, "time": "2026-10-10T08:05:00Z"}


def run(world, run_id, fails=None, **more):
    world.advance(1)
    world.start(run_id, **HOUR | more)
    world.finish(lambda ready: failure() if ready.task == fails else success())


def corrected(old=None, new=None, fails="store", workflow=None):
    world = Planning(workflow or spec())
    run(world, "old", fails, **old or {})
    run(world, "new", **new or {})
    return world


def repair(world, run_id="old", **more):
    world.advance(1)
    world.send(RepairRun("request", "flow", "ana", run_id, **more))


@pytest.mark.parametrize(
    ("fails", "how"),
    [
        ("store", {}),
        (None, {"tasks": STORE}),
        ("store", {"tasks": STORE, "mark": TaskState.SUCCESS}),
    ],
)
def test_a_repair_a_rerun_and_a_mark_are_refused_after_a_correction(fails, how):
    world = corrected({"events": [event("cron", "5 * * * *")]}, fails=fails)
    with pytest.raises(BadValue, match=REFUSAL):
        repair(world, **how)
    repair(world, "new", tasks=STORE)
    assert world.running("new") == ["store"]


@pytest.mark.parametrize(
    ("on", "old", "new"),
    [
        (Asset("a", period="hour"), [event("asset", "a")], [event("asset", "a", "2")]),
        (Asset("a", period="hour"), [event("asset", "a")], []),
        (HOURLY, [event("file", "/a.csv", data=1)], [event("file", "/a.csv", "2", data=2)]),
        (HOURLY, [event("parent", "outer")], [event("parent", "outer", "2")]),
    ],
)
def test_a_later_update_or_version_of_a_file_is_a_correction(on, old, new):
    world = corrected({"events": old}, {"events": new}, workflow=spec(on))
    with pytest.raises(BadValue, match=REFUSAL):
        repair(world)


def period(partition):
    kinds = {13: "hour", 10: "day", 8: "week", 7: "month", 4: "year"}
    return {"partition": partition, "period": kinds[len(partition.partition("/")[0])]}


OVERLAPPING = [
    ("2026-10-10T00", "2026-10-10"),
    ("2026-10-10T23", "2026-10-10"),
    ("2026-10-31T23", "2026-10"),
    ("2026-W44", "2026-11"),
    ("2026-12-31", "2026"),
    ("2026-10-10T07/eu", "2026-10-10/eu"),
    ("2026-10-10T07/eu", "2026-10-10T07"),
]
APART = [
    ("2026-10-09T23", "2026-10-10"),
    ("2026-10-11T00", "2026-10-10"),
    ("2026-W45", "2026-10"),
    ("2026-10-10T07/eu", "2026-10-10/us"),
]


@pytest.mark.parametrize(("old", "new"), [*OVERLAPPING, *(pair[::-1] for pair in OVERLAPPING)])
def test_a_later_run_for_a_period_that_overlaps_is_a_correction(old, new):
    world = corrected(period(old), period(new))
    with pytest.raises(BadValue, match=f"Run new .* for {new}\\..* start flow --partition {old}$"):
        repair(world)


@pytest.mark.parametrize(("old", "new"), [*APART, *(pair[::-1] for pair in APART)])
def test_a_later_run_for_a_period_beside_it_is_no_obstacle(old, new):
    world = corrected(period(old), period(new))
    repair(world)
    assert world.running("old") == ["store"]


def test_the_last_hour_of_a_long_day_is_in_that_day():
    berlin = {"timezone": "Europe/Berlin"}
    world = corrected(period("2026-10-25T23") | berlin, period("2026-10-25") | berlin)
    with pytest.raises(BadValue, match="Run new "):
        repair(world)


def test_a_tick_with_no_period_is_the_same_work_only_at_the_same_logical_time():
    world = Planning(spec(Cron("5 * * * *")))
    plain = {"partition": None, "period": None}
    tick = plain | {"logical_time": world.driver.now}
    run(world, "old", "store", **tick)
    run(world, "other", "store", **plain)
    run(world, "new", **tick)
    with pytest.raises(BadValue, match=r"Run new .*headrace start flow --at 2"):
        repair(world)
    repair(world, "other")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({}, {"params": {"region": "us"}}),
        ({}, {"key": "acme"}),
        ({}, {"partition": "2026-10-10T08"}),
        ({}, {"fails": "store"}),
        ({"events": [event("file", "/a.csv")]}, {"events": [event("file", "/b.csv")]}),
        ({"events": [event("topic", "t")]}, {"events": [event("topic", "t", "2")]}),
        ({"events": [event("asset", "a", data=1)]}, {"events": [event("asset", "a", data=2)]}),
    ],
)
def test_other_work_stays_repairable(old, new):
    world = Planning(spec())
    run(world, "old", "store", **old)
    run(world, "new", **new)
    repair(world)
    assert world.running("old") == ["store"]


def test_runs_for_different_sides_of_an_alternative_stay_repairable():
    on = Asset("a", period="hour") | Asset("b", period="hour")
    sides = ({"events": [event("asset", name)]} for name in "ab")
    world = corrected(*sides, workflow=spec(on))
    repair(world)
    assert world.running("old") == ["store"]


def test_a_dag_or_a_job_stays_repairable():
    world = corrected(workflow=replace(spec(), result_rule="leaves"))
    repair(world)
    assert world.running("old") == ["store"]


def test_an_earlier_success_is_no_obstacle():
    world = Planning(spec())
    run(world, "first")
    run(world, "second", "store")
    repair(world, "second")
    assert world.running("second") == ["store"]


@pytest.mark.parametrize(("fails", "how"), [("extract", {}), ("store", {"tasks": EXTRACT})])
def test_a_run_that_keeps_nothing_is_repaired_and_is_then_the_later_one(fails, how):
    world = corrected(fails=fails)
    repair(world, **how)
    world.finish()
    assert world.state("old") == "success"
    with pytest.raises(BadValue, match="Run old "):
        repair(world, "new", tasks=STORE)


def test_a_repair_that_was_queued_behind_the_correction_is_cancelled():
    world = Planning(spec())
    run(world, "old", "store")
    world.advance(1)
    world.start("new", **HOUR)
    repair(world)
    world.start("next", **HOUR | {"partition": "2026-10-10T08"})
    world.finish()
    assert [world.state(it) for it in world.runs] == ["cancelled", "success", "success"]
    assert "Run new " in world.runs["old"].reason
    with pytest.raises(BadValue, match=REFUSAL):
        repair(world)


def test_a_repair_of_many_names_the_run_and_does_the_rest():
    world = corrected()
    run(world, "other", "store", partition="2026-10-10T08")
    ids = Payload('["old", "other"]')
    world.send(RepairRuns("1", "flow", "ana", ids, (RunState.FAILED,), "a filter"))
    (reply,) = only(Reply, world.messages)
    answer = json.loads(world.driver.unpack(reply.answer))
    assert list(answer["refused"]) == ["old"]
    assert "Run new " in answer["refused"]["old"]
    assert [world.state(it) for it in world.runs] == ["failed", "success", "running"]


def test_pruning_leaves_nothing_of_a_run_that_succeeded_with_two_sets_of_parameters():
    world = corrected()
    repair(world, "new", tasks=STORE, params='{"region": "us"}')
    world.finish()
    assert len(world.driver.state.scan("last-success/")) == 2
    world.advance(10)
    world.send(PruneRuns("prune", "", "ana", before=world.driver.now, kept=Payload("[]")))
    assert world.driver.state.scan("last-success/") == []
