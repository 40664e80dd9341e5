"""Retries, timeouts, sensors, callbacks, and what a stale event may do: nothing."""

from datetime import timedelta

import msgspec
import pytest

from headrace import Asset, sensor, task, workflow
from headrace_events.messages.attempts import (
    AttemptEnded,
    Outcome,
    Result,
    ValuesGiven,
    ValuesWanted,
)
from headrace_events.messages.cause import Cause
from headrace_events.messages.public import AssetUpdate, TaskStatus
from headrace_events.messages.runs import CancelRun
from headrace_events.messages.work import RunFacts, Work
from tests.support.cores import only
from tests.support.planning import Planning, failure, success

TIMED_OUT, KILLED = Result(Outcome.TIMED_OUT, error="too slow"), Result(Outcome.CANCELLED)
NOT_YET = Result(Outcome.RESCHEDULED, again_after=60)


@task
def work(): ...


@sensor
def poll(): ...


def alone(step=work, workflow_options=None, **options):
    flow = workflow(lambda: step.options(**options)(), name="flow", **workflow_options or {})
    return Planning(flow).start()


def waits_between_attempts(world, result=None):
    waits = []
    while True:
        world.end("work", result or failure())
        if not (first := world.driver.machine.timers.first()):
            return waits
        waits.append((first[1].due - world.driver.now) / timedelta(seconds=1))
        world.advance(waits[-1])


@pytest.mark.parametrize(
    ("options", "waits"),
    [
        ({}, []),
        ({"retries": 2}, [10, 10]),
        ({"retries": 3, "retry_delay": ["1s", "1m"]}, [1, 60, 60]),
        (
            {"retries": 4, "retry_delay": 1, "backoff": 3, "max_retry_delay": "20s", "jitter": 0},
            [1, 3, 9, 20],
        ),
    ],
)
def test_a_task_is_tried_exactly_as_often_and_as_late_as_it_says(options, waits):
    world = alone(**options)
    assert waits_between_attempts(world) == waits
    assert (world.state(), world.status("work").attempts) == ("failed", len(waits) + 1)


def test_backoff_is_jittered_upwards_and_never_past_the_cap():
    waits = waits_between_attempts(
        alone(retries=3, retry_delay=100, backoff=2, max_retry_delay=300)
    )
    assert 100 < waits[0] < 110
    assert 200 < waits[1] < 220
    assert waits[2] == 300


def test_a_task_can_choose_the_delay_or_refuse_a_retry():
    assert waits_between_attempts(alone(retries=1), failure(again_after=7)) == [7]
    assert waits_between_attempts(alone(retries=1), failure(retryable=False)) == []


@pytest.mark.parametrize(("retry", "waits"), [(True, [10]), (False, [])])
def test_a_timeout_is_retried_unless_told_otherwise(retry, waits):
    world = alone(retries=1, retry_on_timeout=retry)
    assert waits_between_attempts(world, TIMED_OUT) == waits
    assert (world.states()["work"], world.state()) == ("timed_out", "failed")


def test_a_lost_attempt_counts_and_its_late_success_is_ignored():
    world = alone(retries=1, outlets=[Asset("a")])
    first = world.out["r", "work"].attempt
    world.end("work", Result(Outcome.LOST, error="lost"))
    for _ in range(2):  # while the retry waits, and while it runs
        world.send(AttemptEnded(first, world.driver.now, success()))
        world.advance(10)
    assert (world.states()["work"], world.out["r", "work"].number) == ("queued", 2)
    assert not only(AssetUpdate, world.messages)


def test_an_outlet_is_in_the_transaction_of_the_success_and_inherits_the_partition():
    flow = workflow(lambda: work.options(outlets=["a"])(), name="flow")
    world = Planning(flow).start(partition="2026-03-01")
    ended = AttemptEnded(world.out["r", "work"].attempt, world.driver.now, success())
    transaction = world.driver.feed(ended)
    update = AssetUpdate(
        "a", None, "2026-03-01", None, "r", Cause(world.driver.now, dated_by=("flow",))
    )
    assert only(AssetUpdate, transaction) == [update]
    assert only(TaskStatus, transaction)[0].state == "success"
    assert world.driver.feed(ended) == []


def test_a_run_timeout_ends_the_run_only_after_its_processes_and_before_the_next_run():
    @workflow(timeout="1m")
    def flow():
        work.options(retries=5)() >> work.options(name="later", run_if="all_done")()

    world = Planning(flow).start().start("next")
    world.advance(60)
    assert (len(world.withdrawn), world.state(), world.state("next")) == (1, "running", "queued")
    world.end("work", KILLED)
    assert world.states() == {"work": "timed_out", "later": "cancelled"}
    assert world.runs["r"].reason == "The run timed out after 1m."
    assert (world.state(), world.state("next")) == ("failed", "running")


def test_cancelling_calls_off_a_retry_that_is_waiting():
    world = alone(retries=1)
    world.end("work", failure())
    world.send(CancelRun("flow", "r", "No."))
    world.advance(3600)
    assert (world.state(), world.running()) == ("cancelled", [])


def test_a_sensors_polls_spend_no_attempt_hold_no_slot_and_add_no_history():
    world = alone(poll)
    world.end("poll", NOT_YET)
    statuses = len(only(TaskStatus, world.messages))
    for _ in range(3):
        assert (world.states()["poll"], world.running()) == ("waiting", [])
        world.advance(60)
        world.end("poll", NOT_YET)
    assert len(only(TaskStatus, world.messages)) == statuses
    world.advance(60)
    world.end("poll", success("found"))
    assert (world.status("poll").attempts, world.result("poll")) == (1, "found")


def test_a_sensors_timeout_spans_its_retries():
    world = alone(poll, timeout="100s", retries=5, retry_delay="30s")
    world.end("poll", NOT_YET)
    world.advance(60)
    world.end("poll", failure())
    world.advance(30)
    world.end("poll", NOT_YET)
    world.advance(10)
    assert (world.states()["poll"], world.state()) == ("timed_out", "failed")
    assert world.status("poll").error == "Gave up waiting after 1m40s."


def test_callbacks_are_visible_and_change_no_outcome():
    callbacks = dict.fromkeys(("on_success", "on_failure"), print)
    world = alone(workflow_options=callbacks, retries=1, on_retry=print, **callbacks)
    world.end("work", failure("first"))
    assert world.work(world.out["r", "work:on_retry[1]"]).error == "first"
    world.advance(10)
    world.end("work")
    assert world.running() == ["on_success", "work:on_retry[1]", "work:on_success"]
    assert world.state() == "running"
    world.finish(lambda ready: failure())
    assert (world.state(), world.states()["work:on_success"]) == ("success", "failed")


def test_get_reads_only_tasks_that_are_certain_to_have_ended():
    @workflow
    def flow():
        far, near, racing = (work.options(name=name)() for name in ("far", "near", "racing"))
        far >> near >> work.options(name="reader")()
        [near, racing] >> work.options(name="eager", run_if="one_success")()

    world = Planning(flow).start()
    for name in ("far", "near", "racing"):
        world.end(name, success(rows=3))

    def ask(reader, source):
        wanted = ValuesWanted(world.out["r", reader].attempt, "runner", "request", source)
        return only(ValuesGiven, world.driver.send(wanted))[0]

    assert ask("reader", "far").values.json == '{"rows": 3}'
    assert "depend on timing" in ask("reader", "racing").error
    assert "depend on timing" in ask("eager", "near").error


def test_a_lack_of_slots_does_not_time_a_sensor_out():
    world = alone(poll, timeout="90s")
    world.advance(3600)
    world.end("poll", NOT_YET)
    world.advance(3600)  # its second poll is queued when the time runs out
    world.end("poll", success(True))
    assert world.state() == "success"


def test_a_workflow_with_no_tasks_succeeds_at_once():
    assert Planning(workflow(lambda: None, name="flow")).start().state() == "success"


def test_a_run_that_an_earlier_version_requested_keeps_its_dates():
    world = Planning(workflow(lambda: work(), name="flow")).start(partition="2026-11")
    sent = msgspec.json.decode(world.driver.unpack(world.out["r", "work"].work), type=Work)
    facts = msgspec.json.decode(world.driver.unpack(sent.facts), type=RunFacts)
    assert (facts.logical_time, facts.period) == (world.driver.now, None)
