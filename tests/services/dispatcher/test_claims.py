"""Reservations, and what the order of claims and write-offs in the log decides."""

from unittest.mock import patch

import pytest
from msgspec.structs import replace

from headrace_dispatcher.core import explanations
from headrace_dispatcher.core.state import ASSIGNMENTS
from headrace_events.messages.attempts import (
    AttemptRevoked,
    RunnerWrittenOff,
    SharedRevoked,
    Successor,
    TaskReady,
    TaskWithdrawn,
)
from headrace_events.messages.operations import AskDispatcher
from headrace_events.messages.replies import QueueLoad
from headrace_model.policy import Limit
from tests.support.cores import only
from tests.support.dispatching import LEASE, Dispatching, attempt, ready


@pytest.fixture
def dispatcher():
    return Dispatching()


def tasks(count, **options):
    return [ready(f"a{number}", **options) for number in range(count)]


@pytest.mark.parametrize("restarted", [False, True])
def test_a_lost_runner_costs_only_what_it_had_claimed(dispatcher, restarted):
    dispatcher.send(dispatcher.status(slots=3), *tasks(4))
    dispatcher.beat(slots=3, holding=["a0"], received=1)
    if restarted:
        dispatcher.driver.restore()
    dispatcher.advance(LEASE + 2)
    assert dispatcher.ends() == [("a0", "lost")]
    assert dispatcher.beat("other", slots=9) == ["a1", "a2", "a3"]


def test_nothing_is_lost_or_given_out_again_until_the_write_off_is_read_back(dispatcher):
    dispatcher.reads_back = False
    dispatcher.send(dispatcher.status(), ready("a0"))
    dispatcher.advance(LEASE + 1)
    assert dispatcher.beat("other") == []
    assert dispatcher.send(*only(RunnerWrittenOff, dispatcher.messages)) == ["a0"]


def test_a_claim_that_lands_before_the_write_off_stands(dispatcher):
    dispatcher.reads_back = False
    dispatcher.send(dispatcher.status(), ready("a0"))
    dispatcher.advance(LEASE + 1)
    dispatcher.send(dispatcher.status(holding=["a0"]), *only(RunnerWrittenOff, dispatcher.messages))
    assert (dispatcher.beat("other"), dispatcher.ends(), dispatcher.revoked()) == ([], [], [])


def test_an_assignment_that_0_1_0_made_may_have_begun_without_a_claim(dispatcher):
    dispatcher.send(dispatcher.status(), ready("a0"))
    machine, id = dispatcher.driver.machine, attempt("a0").id

    def as_released(step):
        step.put(ASSIGNMENTS, id, replace(step.require(ASSIGNMENTS, id), needs_claim=False))

    machine.step(as_released, dispatcher.driver.now)
    machine.restart_core(dispatcher.driver.now)
    dispatcher.advance(LEASE + 2)
    assert (dispatcher.ends(), dispatcher.beat("other")) == ([("a0", "lost")], [])


def test_tasks_are_reserved_ahead_only_once_no_runner_has_a_free_slot(dispatcher):
    dispatcher.send(dispatcher.status("quick", ahead=2), dispatcher.status("idle"), *tasks(2))
    assert dispatcher.driver.machine.core.queues()["default"].running == 2
    assert dispatcher.beat("idle", holding=["a1"]) == []
    assert dispatcher.send(*(ready(f"b{number}") for number in range(5))) == ["b0", "b1"]


def test_returned_tasks_keep_their_places(dispatcher):
    assert dispatcher.send(dispatcher.status(ahead=2), *tasks(5)) == ["a0", "a1", "a2"]
    dispatcher.beat(holding=["a0"], received=1, returned=(2, 3))
    assert dispatcher.beat("other", slots=9) == ["a1", "a2", "a3", "a4"]
    assert dispatcher.ends() == []


def test_a_reservation_takes_its_share_of_a_pool(dispatcher):
    pooled = tasks(5, limits=(Limit("db", 2),))
    assert dispatcher.send(dispatcher.status(ahead=9), *pooled) == ["a0", "a1"]


def test_a_successor_is_withdrawn_from_the_runner_of_the_task_before_it(dispatcher):
    dispatcher.send(dispatcher.status(), ready("a0", successors=(Successor("a1", "a1", "{}"),)))
    dispatcher.send(TaskWithdrawn(attempt("a1")), TaskWithdrawn(attempt("a2")))
    revoked = AttemptRevoked("r", attempt("a1").id, is_withdrawn=True)
    assert only(AttemptRevoked, dispatcher.messages) == [revoked]


def test_shared_tasks_take_no_slot_and_end_only_by_a_status_that_lists_them(dispatcher):
    shared = tasks(3, is_shared=True, limits=(Limit("api", 2),))
    assert set(dispatcher.send(dispatcher.status(), *shared, ready("b"))) == {"a0", "a1", "b"}
    assert dispatcher.beat(shared=None) == []
    assert dispatcher.driver.machine.core.queues() == {"default": QueueLoad(1, 2, demand=1)}
    assert dispatcher.beat(shared=(1,)) == ["a2"]


def test_a_runner_that_comes_back_must_kill_its_shared_tasks(dispatcher):
    dispatcher.send(dispatcher.status(), *tasks(2, is_shared=True))
    dispatcher.beat(shared=(1, 2))
    dispatcher.advance(LEASE + 1)
    dispatcher.beat(shared=(2,))
    assert dispatcher.ends() == [("a0", "lost"), ("a1", "lost")]
    assert only(SharedRevoked, dispatcher.messages) == [SharedRevoked("r", (2,))]


def calls_of(owner, name):
    return patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


def test_why_does_not_look_at_every_holder_for_every_task_that_waits(dispatcher):
    dispatcher.send(dispatcher.status(), *tasks(200, is_shared=True, limits=(Limit("api", 100),)))
    with calls_of(explanations, "held_by") as looks:
        dispatcher.send(AskDispatcher(request="ask", workflow="", by="someone", run_id="run"))
    assert 100 <= looks.call_count < 1000


@pytest.mark.parametrize("restarted", [False, True])
def test_withdrawing_many_successors_does_not_search_the_run_for_each(dispatcher, restarted):
    lines = [ready(f"a{at}", successors=(Successor(f"ab{at}", "b", "{}"),)) for at in range(50)]
    dispatcher.send(dispatcher.status(slots=50), *lines)
    if restarted:
        dispatcher.driver.restore()
    with calls_of(TaskReady, "attempt_of") as looks:
        dispatcher.send(*(TaskWithdrawn(attempt(f"ab{at}")) for at in range(50)))
    assert dispatcher.revoked() == [f"ab{at}" for at in range(50)]
    assert looks.call_count < 200


def test_a_shared_task_is_over_once_any_status_says_so_even_one_that_was_overtaken(dispatcher):
    dispatcher.send(dispatcher.status(), *tasks(2, is_shared=True, limits=(Limit("api", 1),)))
    report = dispatcher.status(shared=None, finished=(1,))
    assert (dispatcher.beat(shared=None), dispatcher.send(report)) == ([], ["a1"])


def test_a_shared_task_can_be_returned_without_listing_the_others(dispatcher):
    dispatcher.send(dispatcher.status(), *tasks(2, is_shared=True))
    assert dispatcher.beat(shared=None, returned=(1,)) == ["a0"]


def test_a_task_that_is_reserved_beyond_the_slots_counts_as_waiting(dispatcher):
    dispatcher.send(dispatcher.status(ahead=2), *tasks(4))
    assert dispatcher.driver.machine.core.queues() == {"default": QueueLoad(3, 1, demand=4)}
