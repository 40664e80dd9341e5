from datetime import timedelta

import pytest

from headrace_dispatcher.core.dispatcher import Assign, Dispatcher, Tick
from headrace_events.messages.attempts import (
    Attempt,
    AttemptEnded,
    AttemptRevoked,
    RollCall,
    RunnerStatus,
    TaskAssigned,
    TaskReady,
    TaskWithdrawn,
)
from headrace_events.messages.payloads import NULL
from headrace_events.messages.replies import QueueLoad
from headrace_events.records import Partition
from headrace_model.policy import Limit
from tests.support.cores import Driver, only
from tests.support.planning import BUNDLE

LEASE = 30


class Floor:
    """A dispatcher, and runners that do as the test says."""

    def __init__(self):
        lease = timedelta(seconds=LEASE)
        self.driver = Driver(lambda step: Dispatcher(step, lease, inboxes=1), Tick | Assign)
        self.driver.settle()
        self.messages = []
        self.beats = 0

    def send(self, *events):
        """As one batch. Gives the tasks assigned, in order."""
        new = [message for event in events for message in self.driver.feed(event)]
        return self._note(new + self.driver.settle())

    def advance(self, seconds):
        return self._note(self.driver.advance(seconds))

    def _note(self, messages):
        self.messages += messages
        return [each.ready.task for each in only(TaskAssigned, messages)]

    def status(self, runner="r", holding=(), slots=1, queues=("default",), **more):
        self.beats += 1
        mine = [each for each in only(TaskAssigned, self.messages) if each.runner == runner]
        fields = {
            "received": mine[-1].sequence if mine else 0,
            "draining": False,
            "inbox_offset": 0,
        }
        attempts = tuple(attempt(name).id for name in holding)
        return RunnerStatus(
            runner, self.beats, 2, "host", slots, queues, attempts=attempts, **fields | more
        )

    def beat(self, *args, **kwargs):
        return self.send(self.status(*args, **kwargs))

    def ends(self):
        return [(e.attempt.node, e.result.outcome) for e in only(AttemptEnded, self.messages)]

    def revoked(self):
        return [each.attempt_id.split("/")[1] for each in only(AttemptRevoked, self.messages)]


def attempt(name):
    return Attempt(name[0], "run", name, (), 1)  # the first letter is its workflow


def ready(name, queue="default", **more):
    return TaskReady(attempt(name), name, 1, BUNDLE, NULL, queue, **more)


@pytest.fixture
def floor():
    return Floor()


def test_work_waits_for_a_runner_and_for_a_free_slot(floor):
    assert floor.send(ready("a1"), ready("a2")) == []
    assert floor.beat() == ["a1"]
    assert floor.beat(holding=["a1"]) == []
    assert floor.beat() == ["a2"]
    floor.beat()
    assert not [key for key in floor.driver.state if key.startswith(("task/", "assignment/"))]


@pytest.mark.parametrize(
    ("third", "said"),
    [
        ([], [False, False]),
        ([ready("a3")], [False, True]),
        ([ready("a3", queue="unserved")], [False, False]),
    ],
)
def test_a_runner_that_is_filled_is_told_if_more_could_run(floor, third, said):
    floor.send(floor.status(slots=2), ready("a1"), ready("a2"), *third)
    assert [each.has_backlog for each in only(TaskAssigned, floor.messages)] == said


def test_a_heartbeat_from_before_an_assignment_does_not_free_its_slot(floor):
    floor.beat()
    stale = floor.status()
    assert floor.send(ready("a1"), ready("a2")) == ["a1"]
    assert floor.send(stale) == []


def test_a_runner_not_heard_from_lately_gets_nothing(floor):
    floor.beat()
    floor.advance(7)
    assert floor.send(ready("a1")) == []
    assert floor.beat() == ["a1"]


def test_an_expired_lease_loses_the_attempts_and_never_assigns_them_again(floor):
    floor.send(floor.status(), ready("a1"))
    floor.advance(LEASE)
    assert floor.ends() == []
    floor.advance(1)
    assert (floor.ends(), floor.revoked()) == ([("a1", "lost")], ["a1"])
    assert floor.beat("other") == []


def test_a_runner_that_comes_back_must_kill_what_was_written_off_before_it_gets_more(floor):
    floor.send(floor.status(), ready("a1"))
    floor.advance(LEASE + 1)
    assert floor.send(ready("a2"), floor.status(holding=["a1"])) == []
    assert floor.revoked() == ["a1", "a1"]
    assert floor.beat() == ["a2"]


@pytest.mark.parametrize("restarted", [False, True], ids=["paused", "restarted"])
def test_the_dispatchers_own_outage_is_not_held_against_runners(floor, restarted):
    floor.send(floor.status(slots=2), ready("a1"))
    old_heartbeat = floor.status(slots=2, holding=["a1"])
    floor.driver.now += timedelta(seconds=10 * LEASE)
    if restarted:
        floor.driver.restore()
    # That heartbeat has waited in the log, and its runner may be long dead.
    assert floor.send(old_heartbeat, ready("a2")) == []
    assert len(only(RollCall, floor.messages)) == 1
    floor.advance(LEASE)
    assert floor.ends() == []
    assert floor.beat(slots=2, holding=["a1"]) == ["a2"]


def test_a_draining_runner_hands_back_what_it_has_not_begun_at_no_cost(floor):
    floor.send(floor.status(slots=2), ready("a1"), ready("a2"))
    floor.beat(slots=2, holding=["a1"], received=1, draining=True)
    assert floor.beat("other") == ["a2"]
    floor.beat(slots=2, received=1, draining=True)
    assert floor.ends() == []
    assert "runner/r" not in floor.driver.state


def test_a_withdrawn_task_ends_at_once_if_waiting_and_is_revoked_if_not(floor):
    floor.send(floor.status(), ready("a1"), ready("a2"))
    floor.send(TaskWithdrawn(attempt("a1")), TaskWithdrawn(attempt("a2")))
    assert (floor.ends(), floor.revoked()) == ([("a2", "cancelled")], ["a1"])
    floor.beat(received=0, draining=True)
    assert floor.ends()[1:] == [("a1", "cancelled")]


def test_a_full_pool_or_an_unserved_queue_holds_up_nothing_else(floor):
    pooled = [ready(f"a{n}", limits=(Limit("db", 1),)) for n in range(3)]
    assert floor.send(*pooled, ready("b", queue="gpu"), ready("c"), floor.status(slots=9)) == [
        "a0",
        "c",
    ]
    floor.driver.restore()
    floor.advance(0)
    assert floor.beat("gpu", queues=("*",), slots=9) == ["b"]
    assert floor.beat(slots=9, holding=["c"]) == ["a1"]


def test_priority_comes_first_and_then_workflows_take_turns(floor):
    floor.send(*(ready(f"a{n}") for n in range(100)))
    order = [name for _ in range(3) for name in floor.beat()]
    floor.send(ready("b0"), ready("b1"), ready("urgent", priority=1))
    order += [name for _ in range(5) for name in floor.beat()]
    assert order == ["a0", "a1", "a2", "urgent", "b0", "a3", "b1", "a4"]


def test_an_inbox_is_trimmed_only_as_far_as_its_slowest_runner_has_read(floor):
    floor.send(floor.status("fast", inbox_offset=9), floor.status("slow", inbox_offset=4))
    assert floor.driver.machine.core.consumed_by_others() == {Partition("task-assigned", 0): 4}


def test_a_backlog_in_a_roomy_pool_or_a_backfill_does_not_go_first(floor):
    floor.send(*(ready(f"a{n}", limits=(Limit("db", 99),)) for n in range(50)))
    floor.send(ready("b", background=True, priority=9), ready("c0"), ready("c1"))
    assert [name for _ in range(53) for name in floor.beat()][:4] == ["a0", "c0", "a1", "c1"]
    assert only(TaskAssigned, floor.messages)[-1].ready.task == "b"


def test_a_workflows_backfill_does_not_cost_its_live_task_its_turn(floor):
    floor.send(*(ready(f"a{n}", background=True) for n in range(20)))
    floor.send(*(ready(f"b{n}") for n in range(20)), ready("a_live"))
    assert floor.beat() + floor.beat() == ["b0", "a_live"]


def test_demand_counts_running_tasks_and_those_that_another_runner_could_take():
    floor = Floor()
    floor.beat(slots=1)
    floor.send(*(ready(f"a{n}", limits=(Limit("db", 2),)) for n in range(5)))
    floor.send(ready("b"), ready("c", queue="gpu"))
    assert floor.driver.machine.core.queues() == {
        "default": QueueLoad(waiting=5, running=1, demand=3),
        "gpu": QueueLoad(waiting=1, running=0, demand=1),
    }


@pytest.mark.parametrize("restarted", [False, True])
def test_a_heartbeat_that_lands_after_the_goodbye_brings_no_runner_back(floor, restarted):
    delayed = floor.status()
    floor.beat(draining=True)
    if restarted:
        floor.driver.restore()
        floor.advance(1)
    assert floor.send(delayed, ready("a1")) == []
    floor.advance(601)
    floor.beat("other", draining=True)
    assert [key for key in floor.driver.state if "departed" in key] == ["departed/other"]
