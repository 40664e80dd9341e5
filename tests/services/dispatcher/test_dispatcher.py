import math
from datetime import timedelta

import pytest

from headrace_events.messages.attempts import (
    RollCall,
    TaskAssigned,
    TaskWithdrawn,
)
from headrace_events.messages.replies import QueueLoad
from headrace_events.records import Partition
from headrace_model.policy import Limit
from tests.support.cores import only
from tests.support.dispatching import LEASE, Dispatching, attempt, ready


@pytest.fixture
def dispatcher():
    return Dispatching()


def test_work_waits_for_a_runner_and_for_a_free_slot(dispatcher):
    assert dispatcher.send(ready("a1"), ready("a2")) == []
    assert dispatcher.beat() == ["a1"]
    assert dispatcher.beat(holding=["a1"]) == []
    assert dispatcher.beat() == ["a2"]
    dispatcher.beat()
    assert not [key for key in dispatcher.driver.state if key.startswith(("task/", "assignment/"))]


def test_a_heartbeat_from_before_an_assignment_does_not_free_its_slot(dispatcher):
    dispatcher.beat()
    stale = dispatcher.status()
    assert dispatcher.send(ready("a1"), ready("a2")) == ["a1"]
    assert dispatcher.send(stale) == []


def test_a_runner_not_heard_from_lately_gets_nothing(dispatcher):
    dispatcher.beat()
    dispatcher.advance(7)
    assert dispatcher.send(ready("a1")) == []
    assert dispatcher.beat() == ["a1"]


def test_an_expired_lease_loses_the_attempts_and_never_assigns_them_again(dispatcher):
    dispatcher.send(dispatcher.status(), ready("a1"))
    dispatcher.beat(holding=["a1"])
    dispatcher.advance(LEASE)
    assert dispatcher.ends() == []
    dispatcher.advance(1)
    assert (dispatcher.ends(), dispatcher.revoked()) == ([("a1", "lost")], ["a1"])
    assert dispatcher.beat("other") == []


def test_a_runner_that_comes_back_must_kill_what_was_written_off_before_it_gets_more(dispatcher):
    dispatcher.send(dispatcher.status(), ready("a1"))
    dispatcher.beat(holding=["a1"])
    dispatcher.advance(LEASE + 1)
    assert dispatcher.send(ready("a2"), dispatcher.status(holding=["a1"])) == []
    assert dispatcher.revoked() == ["a1", "a1"]
    assert dispatcher.beat() == ["a2"]


@pytest.mark.parametrize("restarted", [False, True], ids=["paused", "restarted"])
def test_the_dispatchers_own_outage_is_not_held_against_runners(dispatcher, restarted):
    dispatcher.send(dispatcher.status(slots=2), ready("a1"))
    old_heartbeat = dispatcher.status(slots=2, holding=["a1"])
    dispatcher.driver.now += timedelta(seconds=10 * LEASE)
    if restarted:
        dispatcher.driver.restore()
    # That heartbeat has waited in the log, and its runner may be long dead.
    assert dispatcher.send(old_heartbeat, ready("a2")) == []
    assert len(only(RollCall, dispatcher.messages)) == 1
    dispatcher.advance(LEASE)
    assert dispatcher.ends() == []
    assert dispatcher.beat(slots=2, holding=["a1"]) == ["a2"]


def test_a_draining_runner_hands_back_what_it_has_not_begun_at_no_cost(dispatcher):
    dispatcher.send(dispatcher.status(slots=2), ready("a1"), ready("a2"))
    dispatcher.beat(slots=2, holding=["a1"], received=1, draining=True)
    assert dispatcher.beat("other") == ["a2"]
    dispatcher.beat(slots=2, received=1, draining=True)
    assert dispatcher.ends() == []
    assert "runner/r" not in dispatcher.driver.state


def test_a_withdrawn_task_ends_at_once_if_waiting_and_is_revoked_if_not(dispatcher):
    dispatcher.send(dispatcher.status(), ready("a1"), ready("a2"))
    dispatcher.send(TaskWithdrawn(attempt("a1")), TaskWithdrawn(attempt("a2")))
    assert (dispatcher.ends(), dispatcher.revoked()) == ([("a2", "cancelled")], ["a1"])
    dispatcher.beat(received=0, draining=True)
    assert dispatcher.ends()[1:] == [("a1", "cancelled")]


def test_a_full_pool_or_an_unserved_queue_holds_up_nothing_else(dispatcher):
    pooled = [ready(f"a{n}", limits=(Limit("db", 1),)) for n in range(3)]
    assert dispatcher.send(
        *pooled, ready("b", queue="gpu"), ready("c"), dispatcher.status(slots=9)
    ) == [
        "a0",
        "c",
    ]
    dispatcher.driver.restore()
    dispatcher.advance(0)
    assert dispatcher.beat("gpu", queues=("*",), slots=9) == ["b"]
    assert dispatcher.beat(slots=9, holding=["c"]) == ["a1"]


def test_priority_comes_first_and_then_workflows_take_turns(dispatcher):
    dispatcher.send(*(ready(f"a{n}") for n in range(100)))
    order = [name for _ in range(3) for name in dispatcher.beat()]
    dispatcher.send(ready("b0"), ready("b1"), ready("urgent", priority=1))
    order += [name for _ in range(5) for name in dispatcher.beat()]
    assert order == ["a0", "a1", "a2", "urgent", "b0", "a3", "b1", "a4"]


def test_an_inbox_is_trimmed_only_as_far_as_its_slowest_runner_has_read(dispatcher):
    dispatcher.send(
        dispatcher.status("fast", inbox_offset=9), dispatcher.status("slow", inbox_offset=4)
    )
    assert dispatcher.driver.machine.core.consumed_by_others() == {Partition("task-assigned", 0): 4}


def test_a_backlog_in_a_roomy_pool_or_a_backfill_does_not_go_first(dispatcher):
    dispatcher.send(*(ready(f"a{n}", limits=(Limit("db", 99),)) for n in range(50)))
    dispatcher.send(ready("b", background=True, priority=9), ready("c0"), ready("c1"))
    assert [name for _ in range(53) for name in dispatcher.beat()][:4] == ["a0", "c0", "a1", "c1"]
    assert only(TaskAssigned, dispatcher.messages)[-1].ready.task == "b"


def test_a_workflows_backfill_does_not_cost_its_live_task_its_turn(dispatcher):
    dispatcher.send(*(ready(f"a{n}", background=True) for n in range(20)))
    dispatcher.send(*(ready(f"b{n}") for n in range(20)), ready("a_live"))
    assert dispatcher.beat() + dispatcher.beat() == ["b0", "a_live"]


def test_demand_counts_running_tasks_and_those_that_another_runner_could_take():
    dispatcher = Dispatching()
    dispatcher.beat(slots=1)
    dispatcher.send(*(ready(f"a{n}", limits=(Limit("db", 2),)) for n in range(5)))
    dispatcher.send(ready("b"), ready("c", queue="gpu"))
    assert dispatcher.driver.machine.core.queues() == {
        "default": QueueLoad(waiting=5, running=1, demand=3),
        "gpu": QueueLoad(waiting=1, running=0, demand=1),
    }


@pytest.mark.parametrize("is_shared", [False, True])
def test_demand_asks_for_another_runner_beside_one_that_drains(dispatcher, is_shared):
    def runners_wanted():
        return math.ceil(dispatcher.driver.machine.core.queues()["default"].demand / 4)

    dispatcher.send(dispatcher.status(slots=4), ready("a1"))
    dispatcher.beat(slots=4, holding=["a1"], draining=True)
    assert runners_wanted() == 1
    dispatcher.send(ready("b1", is_shared=is_shared))
    assert runners_wanted() == 2
    assert dispatcher.beat("new", slots=4) == ["b1"]
    assert runners_wanted() == 2
    dispatcher.send(*(ready(f"c{n}") for n in range(5)))
    assert runners_wanted() == 3


@pytest.mark.parametrize("restarted", [False, True])
def test_a_heartbeat_that_lands_after_the_goodbye_brings_no_runner_back(dispatcher, restarted):
    delayed = dispatcher.status()
    dispatcher.beat(draining=True)
    if restarted:
        dispatcher.driver.restore()
        dispatcher.advance(1)
    assert dispatcher.send(delayed, ready("a1")) == []
    dispatcher.advance(601)
    dispatcher.beat("other", draining=True)
    assert [key for key in dispatcher.driver.state if "departed" in key] == ["departed/other"]
