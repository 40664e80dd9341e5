"""Attempts that wait with no slot, and limits beyond a plain pool."""

import json

import pytest
from msgspec.structs import replace

from headrace_events.messages.attempts import AttemptRevoked, Deferral, SlotGiven, TaskWithdrawn
from headrace_events.messages.replies import QueueLoad
from headrace_model.policy import Limit
from tests.services.dispatcher.test_dispatcher import LEASE, Floor, attempt, ready
from tests.support.cores import only

IN_POOL = {"limits": (Limit("db", 1),)}


@pytest.fixture
def floor():
    return Floor()


def waits(name, number=1, has_woken=False):
    return (Deferral(attempt(name).id, number, has_woken),)


def without_none(floor):
    return [(it.runner, it.attempt_id.split("/")[1]) for it in only(SlotGiven, floor.messages)]


@pytest.mark.parametrize("restarted", [False, True])
def test_a_wait_frees_the_slot_and_the_pool_and_needs_both_again(floor, restarted):
    assert floor.send(ready("a", **IN_POOL), ready("b", **IN_POOL), floor.status()) == ["a"]
    assert floor.beat(holding="a", waits=waits("a")) == ["b"]
    woken = waits("a", has_woken=True)
    floor.beat(holding="ab", waits=woken, slots=2)
    if restarted:
        floor.driver.restore()
        floor.advance(0)
    floor.beat(holding="ab", waits=woken, slots=2)
    assert without_none(floor) == []

    floor.beat(holding="a", waits=woken)
    # Until the runner has heard, its heartbeats say the same.
    assert floor.send(ready("c"), floor.status(holding="a", waits=woken)) == []
    assert without_none(floor) == [("r", "a")]
    assert floor.beat(holding="a", waits=waits("a", 2)) == ["c"]


def test_a_woken_attempt_goes_on_only_where_it_is_even_if_that_runner_drains(floor):
    floor.send(ready("a"), ready("b"), floor.status())
    floor.beat(holding="a", waits=waits("a"))
    floor.beat(holding="ab", waits=waits("a", has_woken=True))
    assert (floor.beat("other"), without_none(floor)) == ([], [])
    floor.beat(holding="a", waits=waits("a", has_woken=True), draining=True)
    assert without_none(floor) == [("r", "a")]


@pytest.mark.parametrize("is_withdrawn", [False, True])
def test_a_woken_attempt_that_ends_in_the_queue_is_not_run_again(floor, is_withdrawn):
    floor.send(ready("a"), ready("b"), floor.status())
    floor.beat(holding="a", waits=waits("a"))
    floor.beat(holding="ab", waits=waits("a", has_woken=True))
    if is_withdrawn:
        floor.send(TaskWithdrawn(attempt("a")))
        floor.beat()
    else:
        floor.advance(LEASE + 2)
    assert only(AttemptRevoked, floor.messages)[0].is_withdrawn is is_withdrawn
    assert (floor.beat("other"), without_none(floor)) == ([], [])
    assert not [key for key in floor.driver.state if key.startswith(("task/", "assignment/"))]


def test_a_limit_may_count_those_that_wait(floor):
    limits = (Limit("one", 1, counts_waiting=True),)
    floor.send(ready("a", limits=limits), ready("b", limits=limits), floor.status())
    assert floor.beat(holding="a", waits=waits("a")) == []
    assert floor.driver.machine.core.queues() == {"default": QueueLoad(1, running=0, demand=1)}
    floor.beat(holding="a", waits=waits("a", has_woken=True))
    assert (without_none(floor), floor.beat()) == ([("r", "a")], ["b"])


def test_a_task_needs_room_in_all_its_limits(floor):
    def task(name, run, takes):
        made = ready(name, limits=(Limit("run", 2, per_run=True), Limit("db", 5, takes)))
        return replace(made, attempt=replace(made.attempt, run_id=run))

    first = [task(f"a{n}", "first", 1) for n in range(3)]
    second = [task(f"b{n}", "second", 2) for n in range(2)]
    assert sorted(floor.send(*first, *second, floor.status(slots=9))) == ["a0", "a1", "b0"]


def test_an_assignment_that_an_earlier_version_stored_holds_its_pool(floor):
    floor.send(floor.status(slots=2), ready("a"))
    for row, change in (
        ("task", lambda task: task["ready"].update(pool="db", pool_slots=1)),
        ("assignment", lambda assignment: assignment.update(pool="db")),
    ):
        change(stored := json.loads(floor.driver.state[key := f"{row}/{attempt('a').id}"]))
        floor.driver.state[key] = json.dumps(stored).encode()
    floor.driver.restore()
    floor.driver.settle()
    assert floor.send(floor.status(holding="a", slots=2), ready("b", **IN_POOL)) == []
    assert floor.beat(slots=2) == ["b"]
