"""Waits on other runs, people and time. Each gets an answer, and none takes a slot."""

import pytest

from headrace import approval, run_workflow, sleep, task, wait_for_run, workflow
from headrace_events.messages.attempts import Outcome, Result
from headrace_events.messages.operations import Action, AnswerApproval, CancelByHand
from headrace_events.messages.runs import ApprovalGiven, CancelRun, WorkflowRemoved
from headrace_model.errors import BadValue
from tests.support.cores import START
from tests.support.planning import Planning, failure, success


@task
def work(): ...


@workflow(overlap="skip")
def other(rows: int = 0):
    work() >> work.options(name="last")()


def flow_of(body):
    return workflow(body, name="flow")


def child_of(world):
    return next(status for status in world.runs.values() if status.parent_run_id == "r")


@pytest.mark.parametrize(("result", "state"), [(success(), "success"), (failure(), "failed")])
def test_a_parent_takes_its_childs_outcome(result, state):
    flow = flow_of(lambda: run_workflow("other", {"rows": work()["rows"]}))
    world = Planning(flow, other).start(partition="p")
    world.end("work", success({"rows": 5}))
    child = child_of(world)
    assert (child.params, child.partition, child.logical_time) == ('{"rows":5}', "p", START)
    assert (world.states()["run_other"], world.running()) == ("waiting", [])
    world.finish(lambda ready: result)
    assert world.state() == state


def test_a_parent_that_does_not_wait_goes_on_once_the_child_is_accepted():
    world = Planning(flow_of(lambda: run_workflow("other", wait=False)), other).start()
    assert (world.state(), child_of(world).state) == ("success", "running")
    assert world.result("run_other") == {"run_id": child_of(world).run_id}


def test_a_child_that_is_skipped_skips_the_wait():
    world = Planning(flow_of(lambda: run_workflow("other")), other).start("busy", "other").start()
    assert (world.states()["run_other"], world.state()) == ("skipped", "success")


@pytest.mark.parametrize(
    ("body", "error"),
    [
        (lambda: run_workflow("othr"), "No workflow 'othr' is deployed. Did you mean 'other'?"),
        (lambda: run_workflow("other", {"rows": "x"}), "must be a whole number"),
        (lambda: run_workflow("flow"), "cannot wait for itself: flow -> flow"),
        (lambda: wait_for_run("nobody"), "No workflow 'nobody' is deployed"),
        (lambda: wait_for_run("other", task="lst"), "Did you mean 'last'?"),
    ],
)
def test_a_wait_that_can_never_end_fails_at_once(body, error):
    world = Planning(flow_of(body), other).start()
    assert world.state() == "failed"
    assert error in world.runs["r"].reason


def test_cancelling_a_parent_stops_its_child_first():
    world = Planning(flow_of(lambda: run_workflow("other")), other).start()
    world.send(CancelRun("flow", "r", "No."))
    assert (world.state(), len(world.withdrawn)) == ("running", 1)
    world.finish(lambda ready: Result(Outcome.CANCELLED))
    assert (world.state(), child_of(world).state) == ("cancelled", "cancelled")


def test_a_partner_is_the_run_with_the_same_logical_time_whenever_it_comes():
    flow = flow_of(
        lambda: [wait_for_run("other", name="run"), wait_for_run("other", "work", "task")]
    )
    world = Planning(flow, other).start()
    world.start("wrong day", "other", logical_time=START.replace(day=2)).finish()
    assert world.states() == {"run": "waiting", "task": "waiting"}
    world.start("partner", "other").end("work", run_id="partner")
    assert world.states() == {"run": "waiting", "task": "success"}
    world.finish()
    assert world.state() == "success"
    assert world.start("late").state("late") == "success"


def test_removing_the_partner_answers_the_wait():
    world = Planning(flow_of(lambda: wait_for_run("other")), other).start()
    world.send(WorkflowRemoved("other"))
    assert "was removed" in world.runs["r"].reason


@pytest.mark.parametrize(
    "body", [lambda: wait_for_run("other", timeout=5), lambda: approval(timeout=5)]
)
def test_a_wait_that_times_out_leaves_nothing_behind(body):
    world = Planning(flow_of(body), other).start()
    world.advance(5)
    assert (*world.states().values(), world.state()) == ("timed_out", "failed")
    assert not [
        key for key in world.driver.state if key.startswith(("watch/", "approval/", "timer/"))
    ]


@pytest.mark.parametrize(("approved", "state"), [(True, "success"), (False, "failed")])
def test_only_the_first_answer_to_an_approval_counts(approved, state):
    world = Planning(flow_of(lambda: approval("Ship it?"))).start()
    assert world.status("approval").reason == "for approval: Ship it?"
    for answer in (approved, not approved):
        world.send(ApprovalGiven("flow", "r", "approval", answer, "on call"))
    assert world.state() == state


def test_a_sleep_survives_a_restore():
    world = Planning(flow_of(lambda: sleep("1h") >> work())).start()
    world.driver.restore()
    world.advance(3599)
    assert world.running() == []
    world.advance(1)
    assert world.running() == ["work"]


def audited(world):
    return [(each.by, each.verb) for each in world.messages if isinstance(each, Action)]


def test_a_late_answer_to_an_approval_is_refused_and_not_audited():
    world = Planning(flow_of(lambda: approval("Ship it?") >> work())).start()
    world.send(AnswerApproval("1", "flow", "ada", "r", "approval", approved=True))
    with pytest.raises(BadValue, match="no longer waits"):
        world.send(AnswerApproval("2", "flow", "bob", "r", "approval", approved=False))
    assert (world.running(), audited(world)) == (["work"], [("ada", "approve")])


def test_a_cancel_is_audited_only_if_it_stops_the_run():
    world = Planning(flow_of(lambda: approval("Ship it?"))).start()
    world.send(CancelByHand("1", "flow", "ada", "r"))
    for run, refusal in (("r", "already ended as cancelled"), ("absent", "no run absent")):
        with pytest.raises(BadValue, match=refusal):
            world.send(CancelByHand("2", "flow", "bob", run))
    assert (world.runs["r"].reason, audited(world)) == ("Cancelled by ada.", [("ada", "cancel")])
