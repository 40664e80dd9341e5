"""`cancel_on`: an event cancels the runs of its key whose own events came before it."""

import pytest

from headrace import Topic, task, wait_for_event, workflow
from headrace_events.messages.attempts import Outcome, Result
from headrace_events.messages.operations import RepairRun
from headrace_events.messages.public import RunStatus
from headrace_events.messages.runs import RunRequest
from tests.support.cores import only
from tests.support.listening import DAY, HOUR, PAYMENTS, Listening
from tests.support.planning import build

ORDERS = Topic("orders").key_by("data.order")
CANCELS = Topic("cancels").key_by("data.order")


@task
def work(): ...


def cancellable(cancel_on=CANCELS, **options):
    flow = workflow(lambda: work(), name="flow", on=ORDERS, cancel_on=cancel_on, **options)
    return Listening(flow)


def test_it_cancels_the_running_and_the_queued_runs_of_its_key_and_names_the_event():
    world = cancellable(max_concurrent_runs=2).order("a").order("b").order("a", run_id="queued")
    world.advance(1)
    id = world.read(CANCELS, "a")
    world.end("work", Result(Outcome.CANCELLED), "a")
    assert [world.state(it) for it in ("a", "queued", "b")] == ["cancelled", "cancelled", "running"]
    assert world.runs["queued"].reason == (
        f"Cancelled by the event {id} of topic cancels key_by('data.order'), "
        "for 'a' at 2026-03-01T12:00:01+00:00."
    )
    world.finish()
    world.advance(2 * DAY)
    assert world.rows() == []


@pytest.mark.parametrize(("came", "is_cancelled"), [(11, True), (9, False)])
@pytest.mark.parametrize("is_read_first", [True, False])
def test_only_when_it_came_matters(came, is_cancelled, is_read_first):
    world = cancellable()
    world.advance(HOUR)
    if is_read_first:
        world.read(CANCELS, "a", came)
        world.order("a", came=10)
        assert (world.state("a") == "cancelled", world.out == {}) == (is_cancelled, is_cancelled)
    else:
        world.order("a", came=10).read(CANCELS, "a", came)
        assert bool(world.withdrawn) == is_cancelled


@pytest.mark.parametrize(("offset", "state"), [(4, "running"), (5, "running"), (6, "cancelled")])
def test_in_one_millisecond_of_one_topic_the_offsets_decide(offset, state):
    world = cancellable(cancel_on=ORDERS)
    world.read(ORDERS, "a", position=(3, offset))
    assert not any(isinstance(each, RunRequest) for each in world.messages)
    assert world.order("a", position=(3, 5)).state("a") == state


def test_a_request_that_is_cancelled_at_once_replaces_no_run():
    world = cancellable(overlap="replace")
    world.advance(10)
    world.read(CANCELS, "a", came=5)
    world.order("a", came=6).order("a", came=4, run_id="late")
    assert (world.state("late"), world.withdrawn) == ("cancelled", [])


def test_a_coalesced_run_counts_from_its_newest_event():
    world = cancellable(overlap="coalesce", max_concurrent_runs=1).order("busy")
    world.advance(10)
    world.order("a", came=1).order("a", came=3, run_id="merged").read(CANCELS, "a", came=2)
    assert world.state("a") == "queued"
    world.read(CANCELS, "a", came=4)
    assert world.state("a") == "cancelled"


def test_only_a_new_event_cancels_a_repair():
    world = cancellable()
    world.read(CANCELS, "a")
    world.order("a", came=-1).advance(5)
    world.send(RepairRun("1", "flow", "someone", "a"))
    world.read(CANCELS, "a", came=2)
    assert (world.state("a"), world.withdrawn) == ("running", [])
    world.read(CANCELS, "a", came=6)
    assert len(world.withdrawn) == 1


@pytest.mark.parametrize("is_paid", [True, False])
def test_a_wait_does_not_end_while_an_earlier_cancel_is_unread(is_paid):
    def flow():
        wait_for_event(PAYMENTS, timeout="1h") >> work.options(run_if="all_done")()

    world = Listening(workflow(flow, on=ORDERS, cancel_on=CANCELS)).order("a")
    world.behind.add("cancels")
    world.down_for(2 * HOUR)
    if is_paid:
        world.read(PAYMENTS, "a", came=20)
    world.advance(0)
    world.read(CANCELS, "a", came=10)
    assert (world.state("a"), world.out, world.rows("listener")) == ("cancelled", {}, [])


@pytest.mark.parametrize(("is_paid", "state"), [(True, "success"), (False, "timed_out")])
def test_a_wait_ends_if_the_cancel_that_it_checks_for_is_no_longer_read(is_paid, state):
    def flow():
        wait_for_event(PAYMENTS, timeout="1h")

    world = Listening(workflow(flow, on=ORDERS, cancel_on=CANCELS)).order("a")
    world.deploy(build(workflow(flow, on=ORDERS)))
    world.behind.add("payments")
    world.advance(2 * HOUR)
    if is_paid:
        world.read(PAYMENTS, "a", came=20)
    world.catch_up()
    assert world.states("a") == {"wait_for_event": state}
    assert world.rows("listener") == []


def test_a_run_whose_turn_to_be_cancelled_has_not_come_neither_starts_nor_goes_on():
    def flow():
        wait_for_event(PAYMENTS) >> work()

    world = Listening(workflow(flow, on=ORDERS, cancel_on=CANCELS, max_runs_per_key=150))
    for number in range(300):
        world.order("a", run_id=f"{300 - number:03}")
    world.driver.settle = list  # as in a flood of input, which comes before any later step
    world.read(CANCELS, "a", came=0)
    world.read(PAYMENTS, "a", came=0)
    del world.driver.settle
    world.advance(0)
    assert world.out == {}
    assert {status.state for status in world.runs.values()} == {"cancelled"}
    assert sum(status.state == "running" for status in only(RunStatus, world.messages)) == 150
