"""Attempts that wait with no slot, and limits beyond a plain pool."""

import json

import pytest
from msgspec.structs import replace

from headrace_events.messages.attempts import AttemptRevoked, Deferral, SlotGiven, TaskWithdrawn
from headrace_events.messages.replies import QueueLoad
from headrace_model.policy import Limit
from tests.support.cores import only
from tests.support.dispatching import LEASE, Dispatching, attempt, ready

IN_POOL = {"limits": (Limit("db", 1),)}


@pytest.fixture
def dispatcher():
    return Dispatching()


def waits(name, number=1, has_woken=False):
    return (Deferral(attempt(name).id, number, has_woken),)


def without_none(dispatcher):
    return [(it.runner, it.attempt_id.split("/")[1]) for it in only(SlotGiven, dispatcher.messages)]


@pytest.mark.parametrize("restarted", [False, True])
def test_a_wait_frees_the_slot_and_the_pool_and_needs_both_again(dispatcher, restarted):
    assert dispatcher.send(ready("a", **IN_POOL), ready("b", **IN_POOL), dispatcher.status()) == [
        "a"
    ]
    assert dispatcher.beat(holding="a", waits=waits("a")) == ["b"]
    woken = waits("a", has_woken=True)
    dispatcher.beat(holding="ab", waits=woken, slots=2)
    if restarted:
        dispatcher.driver.restore()
        dispatcher.advance(0)
    dispatcher.beat(holding="ab", waits=woken, slots=2)
    assert without_none(dispatcher) == []

    dispatcher.beat(holding="a", waits=woken)
    # Until the runner has heard, its heartbeats say the same.
    assert dispatcher.send(ready("c"), dispatcher.status(holding="a", waits=woken)) == []
    assert without_none(dispatcher) == [("r", "a")]
    assert dispatcher.beat(holding="a", waits=waits("a", 2)) == ["c"]


def test_a_woken_attempt_goes_on_only_where_it_is_even_if_that_runner_drains(dispatcher):
    dispatcher.send(ready("a"), ready("b"), dispatcher.status())
    dispatcher.beat(holding="a", waits=waits("a"))
    dispatcher.beat(holding="ab", waits=waits("a", has_woken=True))
    assert (dispatcher.beat("other"), without_none(dispatcher)) == ([], [])
    dispatcher.beat(holding="a", waits=waits("a", has_woken=True), draining=True)
    assert without_none(dispatcher) == [("r", "a")]


@pytest.mark.parametrize("is_withdrawn", [False, True])
def test_a_woken_attempt_that_ends_in_the_queue_is_not_run_again(dispatcher, is_withdrawn):
    dispatcher.send(ready("a"), ready("b"), dispatcher.status())
    dispatcher.beat(holding="a", waits=waits("a"))
    dispatcher.beat(holding="ab", waits=waits("a", has_woken=True))
    if is_withdrawn:
        dispatcher.send(TaskWithdrawn(attempt("a")))
        dispatcher.beat()
    else:
        dispatcher.advance(LEASE + 2)
    assert only(AttemptRevoked, dispatcher.messages)[0].is_withdrawn is is_withdrawn
    assert (dispatcher.beat("other"), without_none(dispatcher)) == ([], [])
    assert not [key for key in dispatcher.driver.state if key.startswith(("task/", "assignment/"))]


def test_a_limit_may_count_those_that_wait(dispatcher):
    limits = (Limit("one", 1, counts_waiting=True),)
    dispatcher.send(ready("a", limits=limits), ready("b", limits=limits), dispatcher.status())
    assert dispatcher.beat(holding="a", waits=waits("a")) == []
    assert dispatcher.driver.machine.core.queues() == {"default": QueueLoad(1, running=0, demand=1)}
    dispatcher.beat(holding="a", waits=waits("a", has_woken=True))
    assert (without_none(dispatcher), dispatcher.beat()) == ([("r", "a")], ["b"])


def test_a_task_needs_room_in_all_its_limits(dispatcher):
    def task(name, run, takes):
        made = ready(name, limits=(Limit("run", 2, per_run=True), Limit("db", 5, takes)))
        return replace(made, attempt=replace(made.attempt, run_id=run))

    first = [task(f"a{n}", "first", 1) for n in range(3)]
    second = [task(f"b{n}", "second", 2) for n in range(2)]
    assert sorted(dispatcher.send(*first, *second, dispatcher.status(slots=9))) == [
        "a0",
        "a1",
        "b0",
    ]


def test_an_assignment_that_an_earlier_version_stored_holds_its_pool(dispatcher):
    dispatcher.send(dispatcher.status(slots=2), ready("a"))
    for row, change in (
        (
            "task",
            lambda task: task.update(ready=task.pop("task") | {"pool": "db", "pool_slots": 1}),
        ),
        ("assignment", lambda assignment: assignment.update(pool="db")),
    ):
        change(stored := json.loads(dispatcher.driver.state[key := f"{row}/{attempt('a').id}"]))
        dispatcher.driver.state[key] = json.dumps(stored).encode()
    dispatcher.driver.restore()
    dispatcher.driver.settle()
    assert dispatcher.send(dispatcher.status(holding="a", slots=2), ready("b", **IN_POOL)) == []
    assert dispatcher.beat(slots=2) == ["b"]
