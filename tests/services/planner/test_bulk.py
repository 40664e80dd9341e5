"""Cancelling and repairing many runs with one request."""

import json

from headrace import sleep, task, workflow
from headrace_events.messages.operations import Action, CancelRuns, RepairRuns, Reply
from headrace_events.messages.public import RunStatus
from headrace_model.states import RunState
from tests.support.cores import only
from tests.support.planning import Planning, failure

ACTIVE = (RunState.QUEUED, RunState.RUNNING)


@task
def load():
    pass


@workflow(max_concurrent_runs=1)
def flow():
    load()


def queue_of(count):
    world, ids = Planning(flow), [f"r{number}" for number in range(count)]
    for id in ids:
        world.start(id)
    return world, ids


def ask(world, kind, ids, states):
    world.messages.clear()
    run_ids = world.driver.pack(json.dumps(ids).encode())
    world.send(kind("1", "flow", "ada", run_ids, states, "a filter"))
    (reply,) = only(Reply, world.messages)
    return json.loads(world.driver.unpack(reply.answer))


def test_no_run_starts_when_the_one_before_it_is_cancelled_and_the_rest_go_on():
    @workflow(name="flow", max_concurrent_runs=1)
    def sleeping():
        sleep("1h")  # it ends as soon as it is cancelled, which makes room for the next run

    world, ids = Planning(sleeping), [f"r{number}" for number in range(1200)]
    for id in (*ids, "spared"):
        world.start(id)
    # A repaired run is old but last in the queue, so the two orders can differ.
    ids[1:] = reversed(ids[1:])
    assert ask(world, CancelRuns, ids, ACTIVE) == {"count": 1200, "refused": {}}
    assert {world.state(id) for id in ids} == {"cancelled"}
    started = [it.run_id for it in only(RunStatus, world.messages) if it.state == "running"]
    assert started == ["spared"]
    (action,) = only(Action, world.messages)
    assert (action.verb, action.subject) == ("cancel", "flow")
    assert action.detail == "1,200 runs with a filter"


def test_a_run_that_has_started_is_spared_by_a_cancel_of_queued_runs():
    world, ids = queue_of(3)
    answer = ask(world, CancelRuns, [*ids, "gone"], (RunState.QUEUED,))
    assert (answer["count"], set(answer["refused"])) == (2, {"r0", "gone"})
    assert [world.state(id) for id in ids] == ["running", "cancelled", "cancelled"]


def test_a_run_that_cannot_be_repaired_does_not_stop_the_others():
    world, ids = queue_of(3)
    world.end("load", failure(), "r0")
    world.end("load", None, "r1")
    world.end("load", failure(), "r2")
    answer = ask(world, RepairRuns, ids, (RunState.FAILED, RunState.SUCCESS))
    assert answer["count"] == 2
    assert "Nothing failed" in answer["refused"]["r1"]
    world.finish()
    assert [world.state(id) for id in ids] == ["success"] * 3
    assert [each.verb for each in only(Action, world.messages)] == ["repair"]
