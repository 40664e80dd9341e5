"""A task that only waits loses no attempt with its runner. At any other time it does."""

import msgspec
import pytest

from headrace_events.messages.attempts import AttemptAsks, Outcome, Result
from headrace_events.messages.task_queries import SaveNotes
from headrace_model.policy import Policy, Retries
from headrace_model.spec import SPEC_FORMAT, ChildRun, Node, Scope, Task, Workflow
from tests.support.planning import Planning, failure

LOST = Result(Outcome.LOST, error="The runner has gone.")


@pytest.fixture
def world():
    node = Node("t", Task("any", queries_planner=True), policy=Policy(retries=Retries(1)))
    child = Workflow("child", Scope((Node("c", Task("any")),)), SPEC_FORMAT)
    return Planning(Workflow("flow", Scope((node,)), SPEC_FORMAT), child).start()


def keep(world, is_idle):
    query = world.driver.pack(msgspec.json.encode(SaveNotes("notes", is_idle)))
    world.send(AttemptAsks(world.out["r", "t"].attempt, "runner", "id", "flow", query))


def next_attempt(world, result):
    world.end("t", result)
    world.advance(3600)
    return world.out["r", "t"].number


def test_a_lost_poll_is_sent_again_until_the_task_resumes(world):
    keep(world, is_idle=True)
    assert [next_attempt(world, LOST), next_attempt(world, LOST)] == [1, 1]
    keep(world, is_idle=False)
    assert next_attempt(world, LOST) == 2


def test_a_retry_does_not_start_out_idle(world):
    keep(world, is_idle=True)
    assert next_attempt(world, failure()) == 2
    world.end("t", LOST)
    assert world.state() == "failed"


def test_a_child_is_not_run_again_because_its_answer_was_lost(world):
    asks = world.driver.pack(msgspec.json.encode(ChildRun("child")))
    world.end("t", Result(Outcome.RESCHEDULED, asks))
    ((child, _),) = world.out
    world.end("c", run_id=child)
    assert next_attempt(world, LOST) == 1
    assert world.work(world.out["r", "t"]).history.child[2] == child
