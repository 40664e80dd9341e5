"""Every request gets a record, and none of its events is lost."""

import json

import pytest
from msgspec.structs import replace

from headrace import Continuous, Cron, task, wait_for_run, workflow
from headrace_events.messages.attempts import AttemptEnded, Outcome, Result
from headrace_events.messages.public import RunStatus
from headrace_events.messages.runs import ByHand, CancelRun
from tests.support.cores import START, only
from tests.support.planning import Planning, build, success


@task
def work(): ...


def requested(run_ids, **options):
    @workflow(**options)
    def flow(rows: int = 1):
        work()

    world = Planning(flow)
    for run_id in run_ids:
        world.start(run_id, events=[run_id])
    return world


def states(world):
    return {run_id: status.state.value for run_id, status in world.runs.items()}


def test_runs_beyond_the_limit_queue_in_order():
    world = requested("abcd", max_concurrent_runs=2)
    assert states(world) == {"a": "running", "b": "running", "c": "queued", "d": "queued"}
    world.send(CancelRun("flow", "c", "No."))
    world.end("work", run_id="b")
    assert states(world) == {"a": "running", "b": "success", "c": "cancelled", "d": "running"}


def test_a_repeated_request_changes_nothing():
    assert len(only(RunStatus, requested("aa").messages)) == len(requested("a").runs) + 1


def test_skip_records_the_run_that_did_not_happen_with_its_events():
    skipped = requested("ab", overlap="skip").runs["b"]
    assert (skipped.state, skipped.events) == ("skipped", '["b"]')
    assert "Run a was active" in skipped.reason


def test_coalesce_gives_the_one_waiting_run_all_the_events():
    world = requested("abcd", overlap="coalesce")
    world.start("other", events=["other"], partition="p")
    world.end("work", run_id="a")
    assert json.loads(world.runs["b"].events) == ["b", "c", "d"]
    assert world.runs.keys() == {"a", "b", "other"}
    assert (world.state("b"), world.state("other")) == ("running", "queued")


def test_runs_started_by_hand_can_be_exempt_from_coalescing():
    spec = build(workflow(lambda: work(), name="flow", overlap="coalesce"))
    world = Planning(replace(spec, queues_manual_runs=True))
    for run_id, events in zip("abcde", (["a"], ["b"], [], [], ["e"]), strict=True):
        world.start(run_id, events=events)
    assert states(world) == {"a": "running", **dict.fromkeys("bcd", "queued")}
    world.end("work", run_id="a")
    assert json.loads(world.runs["b"].events) == ["b", "e"]


def test_replace_starts_only_the_newest_and_only_once_the_old_has_stopped():
    world = requested("abc", overlap="replace")
    assert states(world) == {"a": "running", "b": "cancelled", "c": "queued"}
    world.end("work", Result(Outcome.CANCELLED), run_id="a")
    assert states(world) == {"a": "cancelled", "b": "cancelled", "c": "running"}


@pytest.mark.parametrize(
    ("params", "reason"),
    [({"rows": "7"}, "must be a whole number, not '7'"), ({"row": 1}, "Did you mean 'rows'?")],
)
def test_bad_parameters_fail_the_run_and_take_no_slot(params, reason):
    world = requested("").start("bad", params=params).start("good")
    assert states(world) == {"bad": "failed", "good": "running"}
    assert reason in world.runs["bad"].reason


def test_an_event_that_cannot_be_handled_fails_its_run_and_frees_the_next():
    world = requested("ab")
    event = AttemptEnded(world.out["a", "work"].attempt, world.driver.now, success())
    core = world.driver.machine.core
    world.note(world.driver.step(lambda step: core.give_up(step, event, "It broke.")))
    world.advance(0)
    assert states(world) == {"a": "failed", "b": "running"}
    assert "dead-letters. It broke." in world.runs["a"].reason


def test_a_waiting_run_that_is_cancelled_still_shows_the_events_merged_into_it():
    world = requested("abc", overlap="coalesce")
    world.send(CancelRun("flow", "b", "No."))
    assert json.loads(world.runs["b"].events) == ["b", "c"]
    del world.driver.state["run/b"]  # as a prune would
    world.driver.restore()
    assert world.start("d").state("d") == "queued"


def test_coalesced_ticks_run_at_the_newest_and_answer_for_all_of_them():
    world = requested("", overlap="coalesce", on=Cron("0 * * * *"))
    world.deploy(
        build(workflow(lambda: wait_for_run("flow"), name="waiter", max_concurrent_runs=9))
    )
    for hour in (12, 13, 14, 15):
        world.start(f"at{hour}", logical_time=START.replace(hour=hour))
        world.start(f"waiter{hour}", "waiter", logical_time=START.replace(hour=hour))
    world.finish()
    assert world.runs["at13"].logical_time.hour == 15
    assert {world.status("wait_for_flow", f"waiter{hour}").state for hour in (13, 14, 15)} == {
        "success"
    }


def test_replace_keeps_only_the_newest_of_a_burst():
    world = requested("a", overlap="replace")
    requests = [world.request(name, params={"rows": ord(name)}) for name in "bcd"]
    burst = [world.driver.feed(each) for each in requests]
    world.note([message for messages in burst for message in messages])
    world.end("work", Result(Outcome.CANCELLED), run_id="a")
    assert [run for run, state in states(world).items() if state != "cancelled"] == ["d"]


@pytest.mark.parametrize("overlap", ["replace", "skip", "coalesce"])
def test_overlap_leaves_the_runs_of_other_partitions_alone(overlap):
    world = requested("", overlap=overlap)
    for name in "abc":
        world.start(name, events=[name], partition=name)
    world.finish()
    assert states(world) == dict.fromkeys("abc", "success")
    assert not [key for key in world.driver.state if key.startswith(("coalescing/", "newest"))]


@pytest.mark.parametrize(("overlap", "loser"), [("replace", "b"), ("skip", "again")])
def test_overlap_finds_its_partitions_run_anywhere_in_the_queue(overlap, loser):
    world = requested("", overlap=overlap)
    for name in "abcd":
        world.start(name, events=[name], partition=name)
    world.start("again", events=["again"], partition="b", params={"rows": 2})
    world.finish()
    assert [run for run, state in states(world).items() if state != "success"] == [loser]


def test_coalesce_keeps_one_run_waiting_when_requests_arrive_just_as_a_run_ends():
    world = requested("ab", overlap="coalesce")
    for round in range(5):
        _, ready = world.out.popitem()
        ended = AttemptEnded(ready.attempt, world.driver.now, success())
        for event in (ended, *(world.request(f"{n}{round}", events=[n]) for n in "xyz")):
            world.note(world.driver.feed(event))
        world.advance(0)
        world.start(f"late{round}", events=["late"])
        assert list(states(world).values()).count("queued") == 1
    world.finish()
    assert sum(len(json.loads(run.events)) for run in world.runs.values()) == 2 + 5 * 4


@pytest.mark.parametrize(("on", "by_hand"), [(None, ByHand("ada")), (Continuous(), None)])
def test_a_merged_request_whose_id_is_waited_on_ends_as_a_skipped_run(on, by_hand):
    world = requested("ab", overlap="coalesce", on=on).start("c", events=["c"], by_hand=by_hand)
    assert world.state("c") == "skipped"
    assert world.runs["c"].reason == "Merged into run b (overlap='coalesce')."


def test_a_repeat_of_a_merged_request_adds_no_event():
    world = requested("abcc", overlap="coalesce")
    world.finish()
    assert json.loads(world.runs["b"].events) == ["b", "c"]


def test_a_waiting_run_that_is_given_up_still_shows_the_events_merged_into_it():
    world = requested("abc", overlap="coalesce")
    core, event = world.driver.machine.core, CancelRun("flow", "b", "No.")
    world.note(world.driver.step(lambda step: core.give_up(step, event, "It broke.")))
    assert (world.state("b"), json.loads(world.runs["b"].events)) == ("failed", ["b", "c"])
