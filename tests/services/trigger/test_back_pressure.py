"""The count of a workflow's waiting runs, as the trigger service's core keeps it."""

import pytest

from headrace import Topic
from headrace_events.messages.back_pressure import CountQueued, CountReady, WaitingCounted
from headrace_events.processor.step import Step
from headrace_trigger.core.user_topics import back_pressure
from tests.support.cores import only
from tests.support.streams import Streaming


def request_runs(flow, count):
    """Gives the counts that this asks for."""
    runs = flow.read(*(flow.event(number) for number in range(count)))
    flow.driver.step(lambda step: back_pressure.note_sent(step, "flow", runs))
    return only(CountQueued, flow.driver.settle())


def is_full(flow):
    return back_pressure.load_of(Step(flow.driver.machine, flow.driver.now), "flow").is_full


def test_requests_made_during_a_count_are_added_to_it():
    flow = Streaming(Topic("t"))
    (asked,) = request_runs(flow, 100)
    assert request_runs(flow, 100) == []
    flow.send(WaitingCounted("flow", asked.id, 900, 0, ()))
    assert is_full(flow)
    (again,) = only(CountQueued, flow.driver.advance(1))
    flow.send(WaitingCounted("flow", asked.id, 0, 0, ()))  # a repeat of the earlier answer
    assert is_full(flow)
    flow.send(WaitingCounted("flow", again.id, 0, 0, ()))
    assert not is_full(flow)
    assert flow.driver.next_due is None


def test_a_count_that_is_lost_is_asked_for_again_after_a_restart():
    flow = Streaming(Topic("t"))
    (asked,) = request_runs(flow, 1000)
    flow.driver.restore()
    assert is_full(flow)
    assert only(CountQueued, flow.driver.advance(60)) == [asked]
    flow.send(WaitingCounted("flow", asked.id, 0, 0, ()))
    assert not is_full(flow)


def test_one_keys_large_map_makes_it_hot_and_leaves_room_for_the_others():
    counted = CountReady("flow", "id", 1, 2, ("queued",)).with_tasks({"map": 50_000, "other": 3})
    assert counted == WaitingCounted("flow", "id", 14, 92, ("queued", "map"))


@pytest.mark.parametrize("tasks", [99, 100, 5000])
def test_the_tasks_of_fifty_slow_keys_leave_room_for_the_others(tasks):
    counted = CountReady("flow", "id", 0, 0, ()).with_tasks({f"k{n}": tasks for n in range(50)})
    assert not back_pressure.Load(counted.waiting, counted.queued_by_key).is_full


@pytest.mark.parametrize(("keys", "tasks"), [(1000, 1), (100, 100)])
def test_the_tasks_of_many_keys_stop_the_topic(keys, tasks):
    counted = CountReady("flow", "id", 0, 0, ()).with_tasks({f"k{n}": tasks for n in range(keys)})
    assert back_pressure.Load(counted.waiting, counted.queued_by_key).is_full
