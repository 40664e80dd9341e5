"""The tasks that a runner may go on to by itself, and what the planner does once it has."""

import json

import pytest

from headrace import Asset, Pool, branch, task, workflow
from headrace_events.messages.attempts import (
    AttemptEnded,
    Outcome,
    Result,
    SuccessorReturned,
    TaskReady,
)
from headrace_events.messages.operations import RepairRun, TaskAddress
from headrace_events.messages.runs import CancelRun
from headrace_model.states import TaskState
from tests.support.cores import only
from tests.support.planning import Planning, failure, success

LOST = Result(Outcome.LOST, error="The runner was lost.")


@task
def step(*inputs): ...


@branch
def choose(): ...


def named(name, **options):
    return step.options(name=name, **options)


def chain(length=3, **options):
    @workflow
    def flow():
        last = None
        for number in range(length):
            last = named(f"t{number}", **options)(last)

    return Planning(flow).start()


def go_on(world, task, result=None):
    world.send(ended := world.go_on(world.out.pop(("r", task)), result or success()))
    return ended


def sent(world):
    return [each.task for each in only(TaskReady, world.messages)]


def test_a_successor_is_given_the_result_and_is_not_dispatched_again():
    world = chain()
    ended = go_on(world, "t0", success(7))
    assert json.loads(world.work(world.out["r", "t1"]).upstream["t0"].result.json) == 7
    world.send(ended)  # a report may come twice
    go_on(world, "t1")
    world.finish()
    assert (sent(world), world.state(), world.status("t2").attempts) == (["t0"], "success", 1)


def test_more_are_sent_once_a_runner_has_used_them():
    world = chain(50)
    while world.out:
        go_on(world, *world.running())
    assert (sent(world), world.state()) == (["t0", "t3", "t14", "t47"], "success")


def test_one_that_the_runner_does_not_go_on_to_is_dispatched_as_usual():
    world = chain()
    world.finish()
    assert (sent(world), world.state()) == (["t0", "t1", "t2"], "success")


@pytest.mark.parametrize(
    "result", [failure(), Result(Outcome.SKIPPED), Result(Outcome.SUCCEEDED, error="Too large.")]
)
def test_a_runner_goes_on_only_from_a_plain_success(result):
    assert not go_on(chain(), "t0", result).goes_on


@pytest.mark.parametrize(
    "body",
    [
        lambda: named("a")() >> named("b", pool=Pool("db", slots=1))(),
        lambda: named("a", pool=Pool("db", slots=1))() >> named("b")(),
        lambda: named("a")() >> named("b", queue="gpu")(),
        lambda: named("a", priority=1)() >> named("b")(),
        lambda: named("a")() >> named("b", run_if="all_failed")(),
        lambda: named("a")() >> named("b", depends_on_past=True)(),
        lambda: named("a", outlets=[Asset("rows")])() >> named("b")(),
        lambda: named("a")() >> [named("b")(), named("c")()],
        lambda: [named("a")(), named("b")()] >> named("c")(),
        lambda: named("b").map(named("a")()),
        lambda: choose() >> named("b")(),
    ],
)
def test_no_task_is_sent_ahead_that_something_else_decides(body):
    @workflow
    def flow():
        body()

    assert not any(each.successors for each in Planning(flow).start().out.values())


def test_the_loss_of_the_runner_costs_the_successor_that_it_had_reached():
    world = chain(retries=1, retry_delay="1s")
    first = go_on(world, "t0").attempt
    go_on(world, "t1")
    for _ in range(2):
        world.send(AttemptEnded(first, world.driver.now, LOST))
        world.advance(1)
    assert world.states() == {"t0": "success", "t1": "success", "t2": "queued"}
    assert (sent(world), world.out["r", "t2"].number) == (["t0", "t2"], 2)


def test_a_successor_that_is_returned_costs_no_attempt():
    world = chain()
    returned = SuccessorReturned(go_on(world, "t0").attempt)
    world.send(returned)
    world.send(returned)
    assert (sent(world), world.out["r", "t1"].number) == (["t0", "t1"], 1)


def test_a_runner_that_was_written_off_cannot_go_on():
    world = chain()
    world.send(AttemptEnded(world.out["r", "t0"].attempt, world.driver.now, LOST))
    world.send(SuccessorReturned(go_on(world, "t0").attempt))
    assert world.states() == {"t0": "failed", "t1": "upstream_failed", "t2": "upstream_failed"}


@pytest.mark.parametrize("has_begun", [True, False])
def test_a_cancelled_run_ends_only_after_the_successor_that_was_claimed(has_begun):
    world = chain()
    world.send(CancelRun("flow", "r", "No."))
    first = go_on(world, "t0").attempt
    assert ([each.node for each in world.withdrawn], world.state()) == (["t0", "t1"], "running")
    if has_begun:
        world.end("t1", Result(Outcome.CANCELLED))
    else:
        world.send(SuccessorReturned(first))
    assert world.states() == {"t0": "success", "t1": "cancelled", "t2": "cancelled"}


def test_a_mark_that_comes_too_late_does_not_touch_the_successor():
    world = chain()
    tasks = (TaskAddress("t0", ()),)
    world.send(RepairRun("ask", "flow", "someone", "r", tasks=tasks, mark=TaskState.FAILED))
    go_on(world, "t0")
    world.finish()
    assert ([each.node for each in world.withdrawn], world.state()) == (["t0"], "success")
