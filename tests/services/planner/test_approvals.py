"""Approvals with choices and parameters. A bad answer is refused, and the task goes on waiting."""

import json
from datetime import timedelta

import msgspec
import pytest

from headrace import approval, task, workflow
from headrace_events.messages.attempts import Outcome, Result
from headrace_events.messages.operations import Action, AnswerApproval
from headrace_events.messages.payloads import Payload
from headrace_events.messages.runs import CancelRun
from headrace_model.approvals import asked_by
from headrace_model.errors import BadValue
from headrace_model.spec import Approval
from tests.support.planning import Planning


@workflow
def flow():
    approval("Refund?", choices=["all", "part"], params={"amount": float, "note": str | None})


def answer(*choices, by="ada", approved=True, task="approval", **params):
    return AnswerApproval("1", "flow", by, "r", task, approved, None, choices, json.dumps(params))


@pytest.mark.parametrize(
    ("bad", "refusal"),
    [
        (answer(amount=1), "Choose one of 'all', 'part'"),
        (answer("all", "part", amount=1), "Choose one of"),
        (answer("prat", amount=1), "Did you mean 'part'"),
        (answer("all"), "'amount' has no default"),
        (answer("all", amount="much"), "'amount' must be a number"),
        (answer("all", amount=1, nose=""), "approval has no parameter 'nose'. Did you mean 'note'"),
        (answer("all", approved=False), "A rejection takes only a comment"),
    ],
)
def test_a_bad_answer_changes_nothing_and_a_good_one_still_counts(bad, refusal):
    world = Planning(flow).start()
    before = dict(world.driver.state)
    with pytest.raises(BadValue, match=refusal):
        world.send(bad)
    assert world.driver.state == before
    world.send(answer("part", amount=2))
    params = {"amount": 2.0, "note": None}
    given = {"by": "ada", "comment": None, "choice": "part", "params": params}
    assert (world.state(), world.result("approval")) == ("success", given)
    assert [it.detail for it in world.messages if isinstance(it, Action)] == ["approval: part"]


def test_only_the_waiting_status_carries_the_form():
    world = Planning(flow).start()
    status = world.status("approval")
    assert asked_by(status.reason, json.loads(status.values)).choices == ("all", "part")
    world.send(CancelRun("flow", "r", "Enough."))
    assert (world.status("approval").state, world.status("approval").values) == ("cancelled", None)


def asking(**fields):
    """A run whose task asks for an approval of its own, as an Airflow operator does."""
    world = Planning(workflow(lambda: task(lambda: 1, name="ask")(), name="flow")).start()
    wait = Payload(msgspec.json.encode(Approval("Go?", **fields)).decode())
    world.end("ask", Result(Outcome.RESCHEDULED, wait))
    assert (world.running(), world.status("ask").reason) == ([], "for approval: Go?")
    return world


def test_a_task_that_asks_resumes_once_and_in_the_same_attempt():
    world = asking(answer_within=timedelta(hours=1), assignees=("ada",))
    with pytest.raises(BadValue, match="assigned to ada, and you are token bob"):
        world.send(answer(task="ask", by="token bob"))
    world.send(answer(task="ask", by="token ada"))
    resumed = world.out["r", "ask"]
    assert (resumed.number, world.driver.next_due) == (1, None)
    assert world.status("ask").reason == "for a slot, as token ada has answered"


def test_a_task_that_asks_resumes_when_the_time_to_answer_is_up():
    world = asking(answer_within=timedelta(hours=1))
    world.driver.restore()
    world.advance(3599)
    assert world.running() == []
    world.advance(1)
    assert world.running() == ["ask"]
    with pytest.raises(BadValue, match="no longer waits"):
        world.send(answer(task="ask"))


def test_a_cancel_ends_a_task_that_asks_with_its_timer():
    world = asking(answer_within=timedelta(hours=1))
    world.send(CancelRun("flow", "r", "Enough."))
    assert (world.state(), world.driver.next_due) == ("cancelled", None)
