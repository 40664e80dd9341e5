"""Repair, rerun and mark: exactly what must be done again is, and nothing else."""

import random

import pytest

from headrace import Asset, branch, empty, group, task, workflow
from headrace_events.messages.attempts import Outcome, Result, TaskReady
from headrace_events.messages.operations import CancelBackfill, RepairRun, TaskAddress
from headrace_events.messages.public import Alert, AssetUpdate
from headrace_events.messages.runs import Backfill, CancelRun
from headrace_model.errors import BadValue
from headrace_model.spec import DONE
from headrace_model.states import TaskState
from tests.services.planner.random_graphs import outcome_of, random_spec
from tests.support.cores import START, only
from tests.support.nested_workflow import models
from tests.support.planning import Planning, build, failure, success


@task
def step(*inputs): ...


def named(name, *inputs, **options):
    return step.options(name=name, **options)(*inputs)


@workflow
def flow(region: str = "eu"):
    source = named("source", outlets=[Asset("raw")])
    loads = step.options(name="load").map(source)
    named("total", loads) >> named("clean_up", run_if="all_done")
    source >> named("aside")


def ran(world, behave=lambda ready: success([1, 2, 3])):
    """Finish what is under way, and list the attempts that it took."""
    attempts = []
    world.finish(lambda ready: attempts.append(ready.task) or behave(ready))
    return attempts


def failing(*names):
    return lambda ready: failure() if ready.task in names else success([1, 2, 3])


def redo(world, *tasks, run_id="r", **options):
    addresses = tuple(TaskAddress(node, tuple(indexes)) for node, *indexes in tasks)
    name = world.runs[run_id].workflow
    world.send(RepairRun("request", name, "on call", run_id, tasks=addresses, **options))


def after_failing(*names):
    world = Planning(flow).start()
    ran(world, failing(*names))
    return world


def test_a_repair_runs_only_the_failed_item_and_what_follows():
    world = after_failing("load[1]")
    redo(world)
    assert ran(world, lambda ready: success("fixed")) == ["load[1]", "total", "clean_up"]
    assert world.result("load") == [[1, 2, 3], "fixed", [1, 2, 3]]
    assert (world.state(), world.runs["r"].repairs, world.status("load[1]").attempts) == (
        "success",
        1,
        2,
    )
    assert len(only(AssetUpdate, world.messages)) == 1


def test_each_repair_has_its_retries_anew():
    world = Planning(workflow(lambda: named("a", retries=1, retry_delay=0), name="flow")).start()
    assert ran(world, failing("a")) == ["a", "a"]
    redo(world)
    assert ran(world, failing("a")) == ["a", "a"]


def test_a_loop_in_a_mapped_group_goes_on_from_the_pass_that_failed():
    def behave(ready):
        return success("model", chosen=(DONE,) * (ready.attempt.indexes in ((0, 0), (1, 1))))

    world = Planning(models).start()
    ran(world, lambda ready: failure() if ready.task == "region.train[1][1]" else behave(ready))
    redo(world)
    assert ran(world, behave) == [
        "region.train[1][1]",
        "region.train:until[1][1]",
        "region.publish[1]",
    ]
    assert world.state() == "success"


@pytest.mark.parametrize(
    ("task", "downstream", "expected"),
    [
        (("source",), False, ["source"]),
        (("load[]", 2), False, ["load[2]"]),
        (("load[]", 2), True, ["clean_up", "load[2]", "total"]),
        (("load",), False, ["load[0]", "load[1]", "load[2]"]),
        (
            ("source",),
            True,
            ["aside", "clean_up", "load[0]", "load[1]", "load[2]", "source", "total"],
        ),
    ],
)
def test_a_rerun_with_or_without_descendants(task, downstream, expected):
    world = after_failing()
    redo(world, task, downstream=downstream)
    assert sorted(ran(world)) == expected
    assert world.state() == "success"


def test_a_rerun_that_leaves_descendants_unrun_does_not_make_the_run_a_success():
    world = after_failing("total", "source")
    redo(world, ("source",), downstream=False)
    assert ran(world) == ["source"]
    assert (world.state(), "has not run" in world.runs["r"].reason) == ("failed", True)
    redo(world)
    assert "source" not in ran(world)
    assert world.state() == "success"


def test_a_rerun_is_refused_for_as_long_as_the_run_would_not_reach_the_task():
    world = after_failing("source")
    for blocked in (("aside",), ("load",)):
        with pytest.raises(BadValue, match=r"would not run. .* but source ended as failed. Rerun"):
            redo(world, blocked, downstream=True)
    assert (world.state(), world.runs["r"].repairs) == ("failed", 0)

    redo(world, ("source",), downstream=False)
    ran(world)
    redo(world, ("aside",), downstream=False)
    assert ran(world) == ["aside"]


def test_a_task_that_its_rule_skipped_is_rerun_only_by_code_with_another_rule():
    def with_rule(rule):
        return workflow(lambda: named("a") >> named("b", run_if=rule), name="flow")

    world = Planning(with_rule("one_failed")).start()
    ran(world)
    with pytest.raises(BadValue, match=r"b would not run. It runs if one_failed"):
        redo(world, ("b",))
    world.deploy(build(with_rule("all_done")))
    redo(world, ("b",), release=world.releases["flow"])
    assert ran(world) == ["b"]


def test_a_task_on_a_branch_that_was_not_taken_cannot_be_rerun():
    choose = branch(lambda: "a", name="choose")
    world = Planning(workflow(lambda: choose() >> [named("a"), named("b")], name="flow")).start()
    ran(world, lambda ready: success(chosen=("a",)))
    with pytest.raises(BadValue, match=r"b would not run. The branch choose chose a"):
        redo(world, ("b",))
    redo(world, ("a",), ("b",))  # as for a group
    assert ran(world) == ["a"]


def test_an_item_cannot_be_rerun_once_its_map_is_blocked():
    world = after_failing()
    redo(world, ("source",), downstream=True)
    ran(world, failing("source"))
    with pytest.raises(BadValue, match="load would not run"):
        redo(world, ("load[]", 1))


def test_a_mark_lets_what_follows_run_and_publishes_no_outlet():
    world = after_failing("total")
    redo(world, ("total",), mark=TaskState.SUCCESS)
    assert (ran(world), world.state()) == (["clean_up"], "success")

    world = Planning(flow).start()
    redo(world, ("source",), mark=TaskState.SKIPPED)
    world.end("source", Result(Outcome.CANCELLED))
    assert (world.states()["source"], world.running()) == ("skipped", ["clean_up"])
    assert not only(AssetUpdate, world.messages)


def test_a_cancelled_repair_loses_no_good_result():
    world = after_failing("load[1]")
    redo(world)
    world.send(CancelRun("flow", "r", "No."))
    ran(world, lambda ready: Result(Outcome.CANCELLED))
    redo(world)
    assert ran(world) == ["load[1]", "total", "clean_up"]


def test_new_code_and_parameters_are_used_and_a_changed_graph_is_refused():
    world = Planning(workflow(lambda rows=1: named("a") >> named("b"), name="flow")).start()
    ran(world, failing("b"))
    world.deploy(
        build(workflow(lambda rows=1: named("a") >> empty("c") >> named("b"), name="flow"))
    )
    with pytest.raises(
        BadValue, match="b was a task after a, and is now a task after c; c was added"
    ):
        redo(world, release=world.releases["flow"])
    world.deploy(build(workflow(lambda rows=1: named("a") >> named("b", retries=3), name="flow")))
    redo(world, release=world.releases["flow"], params='{"rows": 5}')
    assert (world.runs["r"].params, world.running()) == ('{"rows":5}', ["b"])
    assert world.status("a").version != world.status("b").version == world.releases["flow"].version


def test_what_cannot_be_repaired_is_refused():
    with pytest.raises(BadValue, match="is running"):
        redo(Planning(flow).start())
    with pytest.raises(BadValue, match="Nothing failed"):
        redo(after_failing())


def test_repairing_a_random_graph_until_all_is_well_never_repeats_an_untouched_success():
    repaired = 0
    for seed in range(150):
        world, chance = Planning(random_spec(seed)).start(), random.Random(seed)

        def settle(behave, world=world, chance=chance):
            while not world.runs["r"].state.ended:
                if world.out:
                    key = chance.choice(list(world.out))
                    world.end(key[1], behave(world.out[key]))
                    world.driver.restore() if chance.random() < 0.1 else None
                else:
                    world.advance(60)

        settle(lambda ready, world=world, seed=seed: outcome_of(world, ready, seed))
        if world.state() == "success":
            continue
        repaired += 1
        roots = {node.id for node in random_spec(seed).root.nodes}
        roots -= {edge.target for edge in random_spec(seed).root.edges}
        good = {name for name in roots if world.states()[name] == "success"}
        world.messages.clear()
        redo(world)
        settle(lambda ready: success([0], chosen=(DONE,)))
        assert world.state() == "success", f"seed {seed}: {world.runs['r'].reason}"
        assert good.isdisjoint(ready.task for ready in only(TaskReady, world.messages))
    assert repaired > 30


def backfilled(world, days, **options):
    backfill = Backfill(**{"id": "b", "outlets": True, "concurrency": 1} | options)
    for day in days:
        world.start(f"day{day}", logical_time=START.replace(day=day), backfill=backfill)


def test_a_backfill_has_a_queue_of_its_own_and_is_cancelled_as_a_whole():
    world = Planning(workflow(lambda: named("a", outlets=["x"]), name="flow", overlap="skip"))
    backfilled(world, range(1, 7), concurrency=2, outlets=False)
    world.start("live")
    assert {run: ready.background for (run, _), ready in world.out.items()} == {
        "day1": True,
        "day2": True,
        "live": False,
    }
    world.end("a", run_id="day1")
    world.send(CancelBackfill("request", "flow", "on call", "b"))
    world.finish(lambda ready: Result(Outcome.CANCELLED) if ready.background else success())
    assert [world.state(f"day{day}") for day in range(1, 7)] == ["success"] + ["cancelled"] * 5
    assert [update.run_id for update in only(AssetUpdate, world.messages)] == ["live"]


@workflow
def cumulative():
    named("add", depends_on_past=True)


def test_a_task_waits_for_its_own_past_however_many_runs_are_allowed():
    world = Planning(cumulative)
    backfilled(world, (1, 2, 3), concurrency=3)
    for day in (1, 2, 3):
        assert [run for run, _ in world.out] == [f"day{day}"]
        world.end("add", run_id=f"day{day}")


def test_waiting_for_the_past_never_deadlocks_against_the_run_limit():
    world = Planning(cumulative).start("monday", logical_time=START.replace(day=2))
    world.end("add", failure(), "monday")
    world.start("tuesday", logical_time=START.replace(day=3))
    assert "previous run, monday" in world.status("add", "tuesday").reason
    redo(world, run_id="monday")  # tuesday holds the only place
    world.finish()
    assert (world.state("monday"), world.state("tuesday")) == ("success", "success")


def test_warn_after_alerts_once_for_a_run_or_task_and_stops_nothing():
    slow = group(lambda: [named("slow", warn_after=10), named("quick", warn_after=10)], name="g")
    world = Planning(workflow(lambda: slow(), name="flow", warn_after=20)).start()
    world.end("g.quick")
    world.advance(3600)
    assert [(each.state, each.task) for each in only(Alert, world.messages)] == [
        ("slow", "g.slow"),
        ("slow", None),
    ]
    assert world.running() == ["g.slow"]


def test_a_new_run_of_a_failed_date_frees_the_run_that_waits_for_it():
    world = Planning(cumulative).start("monday", logical_time=START.replace(day=2))
    world.end("add", failure(), "monday")
    world.start("tuesday", logical_time=START.replace(day=3))
    world.start("monday again", logical_time=START.replace(day=2)).finish()
    assert world.state("tuesday") == "success"


def test_two_backfills_that_interleave_do_not_deadlock_on_a_repair():
    world = Planning(cumulative)
    backfilled(world, (1, 4), id="a")
    backfilled(world, (2, 3), id="b")
    world.end("add", failure(), "day1")
    redo(world, run_id="day1")
    world.finish()
    assert {world.state(f"day{day}") for day in (1, 2, 3, 4)} == {"success"}


def test_a_map_keeps_its_good_items_through_a_repair_that_is_cancelled_early():
    world = Planning(
        workflow(lambda: step.options(concurrency=1).map(range(3)), name="flow")
    ).start()
    ran(world, failing("step[0]"))
    redo(world)
    world.send(CancelRun("flow", "r", "No."))
    ran(world, lambda ready: Result(Outcome.CANCELLED))
    redo(world)
    assert ran(world) == ["step[0]"]


def test_one_task_of_a_run_that_never_started_cannot_be_rerun():
    world = Planning(flow).start("active").start()
    world.send(CancelRun("flow", "r", "No."))
    with pytest.raises(BadValue, match="never started"):
        redo(world, ("aside",))
