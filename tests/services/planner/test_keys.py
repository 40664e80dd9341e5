"""The runs of one key start in order and within its limit, and a quiet key leaves nothing."""

import json
import random
from collections import Counter, defaultdict

import pytest

from headrace import run_workflow, task, wait_for_run, workflow
from headrace_events.messages.attempts import AttemptEnded, Outcome, Result
from headrace_events.messages.operations import (
    CancelRuns,
    DiscardQueued,
    PruneRuns,
    RepairRun,
    Reply,
)
from headrace_events.messages.payloads import Payload
from headrace_events.messages.public import RunStatus
from headrace_events.messages.runs import Backfill, ByHand, CancelRun, PauseChanged
from headrace_model.states import RunState
from tests.support.cores import START, only
from tests.support.planning import Planning, build, failure

ODD_KEYS = ["a/b", "a", 'say "hi"', "it's", "two\nlines", "🦆", "None", "a\0b", "flow:x"]
OF_LIVE_RUNS = (
    "key-",
    "hot-key/",
    "queued",
    "slot/",
    "coalescing/",
    "newest-",
    "watch/",
    "watched/",
)


@task
def work(): ...


def flow_with(name="flow", **options):
    def flow(rows: int = 1):
        work()

    return build(workflow(flow, name=name, **options))


def keyed(run_ids="", **options):
    return request(Planning(flow_with(**{"max_runs_per_key": 1} | options)), run_ids)


def request(world, run_ids):
    """The first letter of each id is its key."""
    for run_id in run_ids.split():
        world.start(run_id, events=[run_id], key=run_id[0])
    return world


def started(world):
    return [each.run_id for each in only(RunStatus, world.messages) if each.state == "running"]


def having(world, state):
    return [run_id for run_id, status in world.runs.items() if status.state == state]


def left_over(world):
    return [name for name in world.driver.state if name.startswith(OF_LIVE_RUNS)]


def prune(world):
    world.advance(10)
    world.send(PruneRuns("prune", "", "me", before=world.driver.now, kept=Payload("[]")))


def test_keys_run_side_by_side_and_each_in_order():
    world = keyed("a1 a2 a3 b1 b2 c1")
    assert started(world) == ["a1", "b1", "c1"]
    assert (world.runs["a2"].reason, world.runs["a2"].key) == ("max_runs_per_key is 1.", "a")
    world.end("work", failure(), "a1")
    assert started(world)[3:] == ["a2"]
    world.finish()
    assert not left_over(world)


def test_a_key_may_have_several_runs_at_once():
    assert started(keyed("a1 a2 a3 b1", max_runs_per_key=2)) == ["a1", "a2", "b1"]


def test_a_hot_key_takes_turns_with_the_others_under_a_limit_for_all():
    world = keyed("a1 a2 a3 a4 a5 b1 b2 c1", max_concurrent_runs=1)
    world.finish()
    assert started(world) == ["a1", "b1", "c1", "a2", "b2", "a3", "a4", "a5"]


def test_any_text_is_a_key_of_its_own_and_runs_with_none_count_as_one():
    world = keyed()
    for round in "12":
        for number, key in enumerate([*ODD_KEYS, None]):
            world.start(f"r{round}{number}", key=key)
    assert [world.runs[run_id].key for run_id in started(world)] == [*ODD_KEYS, None]
    world.finish()
    assert not left_over(world)


def test_a_key_given_by_hand_keeps_its_order_in_a_workflow_without_keys():
    world = request(Planning(flow_with(max_concurrent_runs=4)), "a1 a2 b1")
    world.start("plain1").start("plain2").start("plain3")
    assert started(world) == ["a1", "b1", "plain1", "plain2"]


def test_a_backfill_keeps_its_own_concurrency():
    world = keyed()
    for run_id in "xyz":
        world.start(run_id, backfill=Backfill("b", outlets=True, concurrency=2))
    assert started(world) == ["x", "y"]


def test_a_raised_limit_holds_from_the_next_request():
    world = keyed("a1 a2")
    world.deploy(flow_with(max_runs_per_key=3))
    assert started(request(world, "a3 a4")) == ["a1", "a2", "a3"]


def test_a_pause_holds_a_keys_triggered_runs_and_lets_its_others_pass():
    held = [f"a{number}" for number in range(2, 500)]
    world = keyed(" ".join(["a1", *held, "b1", "b2"]))
    for name in ("first", "second"):
        world.send(PauseChanged("flow", paused=True))
        world.finish()
        world.start(name, key="a", by_hand=ByHand("ada")).finish()
    assert started(world) == ["a1", "b1", "first", "second"]
    world.send(PauseChanged("flow", paused=False))
    world.finish()
    assert [run_id for run_id in started(world)[4:] if run_id != "b2"] == held
    assert not left_over(world)


@pytest.mark.parametrize("paused", [False, True])
def test_discard_empties_the_queues_of_all_keys_and_spares_later_runs(paused):
    names = [f"{key}{number}" for key in "ab" for number in range(300)]
    world = keyed(" ".join(names)).start("by hand", key="a", by_hand=ByHand("ada"))
    world.send(PauseChanged("flow", paused))
    world.note(world.driver.feed(DiscardQueued("request", "flow", "me")))
    world.driver.restore()
    request(world, "blater")
    assert only(Reply, world.messages)[0].answer.json == "598"
    world.send(PauseChanged("flow", paused=False))
    world.finish()
    assert sorted(started(world)) == ["a0", "b0", "blater", "by hand"]
    assert not left_over(world)


@pytest.mark.parametrize(
    ("overlap", "ran"),
    [("skip", "a1 b1 c1"), ("replace", "a1 b1 c1 a3"), ("coalesce", "a1 b1 c1 a2")],
)
def test_overlap_acts_within_a_key_although_the_workflow_has_no_limit(overlap, ran):
    world = keyed("a1 b1 a2 a3 c1", overlap=overlap)
    assert [each.run_id for each in world.withdrawn] == (["a1"] if overlap == "replace" else [])
    world.finish()
    assert started(world) == ran.split()
    assert not left_over(world)


@pytest.mark.parametrize("overlap", ["skip", "replace"])
def test_overlap_waits_for_the_keys_limit_and_spares_other_partitions(overlap):
    world = keyed("a1 a2 b1", overlap=overlap, max_runs_per_key=2, max_concurrent_runs=2)
    world.start("a3", events=["x"], key="a", partition="p").finish()
    assert sorted(having(world, "success")) == ["a1", "a2", "a3", "b1"]


def test_a_coalesced_event_has_no_run_and_overtakes_none_of_its_key():
    world = keyed("a0", overlap="coalesce")
    for run_id, rows in zip("wxyz", (1, 2, 1, 1), strict=True):
        world.start(run_id, events=[run_id], key="a", params={"rows": rows})
    world.finish()
    assert [json.loads(run.events) for run in world.runs.values()][1:] == [["w"], ["x"], ["y", "z"]]


@pytest.mark.parametrize(("options", "at_once"), [({"max_runs_per_key": 1}, 1), ({}, 2)])
def test_children_take_the_key_and_only_a_workflow_with_keys_limits_them_by_it(options, at_once):
    @workflow(max_runs_per_key=1)
    def parent():
        run_workflow("flow", name="one")
        run_workflow("flow", name="two")

    world = Planning(parent, flow_with(max_concurrent_runs=5, **options)).start("p", key="a")
    assert len(world.out) == at_once
    world.finish()
    assert [(run.key, run.state) for run in world.runs.values()] == [("a", "success")] * 3


def dependent():
    body = work.options(depends_on_past=True)
    return Planning(workflow(lambda: body(), name="flow", max_runs_per_key=1))


def test_depends_on_past_follows_the_key_whatever_the_logical_times():
    world = request(dependent(), "a1 b1 a2 b2")
    world.start("b3", key="b", logical_time=START.replace(hour=1))
    world.end("work", failure(), "a1")
    world.finish()
    assert (having(world, "success"), having(world, "running")) == (["b1", "b2", "b3"], ["a2"])
    world.send(RepairRun("request", "flow", "me", "a1"))
    world.finish()
    assert len(having(world, "success")) == 5
    prune(world)
    assert list(world.driver.state) == ["admission/flow"]


def partners():
    waiter = workflow(lambda: wait_for_run("flow"), name="waiter", max_runs_per_key=9)
    return Planning(flow_with(max_concurrent_runs=9), waiter)


@pytest.mark.parametrize("label", ["key", "partition"])
@pytest.mark.parametrize("waits_first", [False, True])
def test_a_run_waits_for_the_one_with_its_key_or_partition_at_any_time(label, waits_first):
    world = partners()
    later = START.replace(hour=13)
    steps = [
        lambda: [world.start(name, "waiter", **{label: name}) for name in ("paid", "unpaid")],
        lambda: world.start("other", **{label: "other"}).finish(),
        lambda: world.start("payment", logical_time=later, **{label: "paid"}).finish(),
    ]
    for step in steps if waits_first else reversed(steps):
        step()
    assert (world.state("paid"), world.state("unpaid")) == ("success", "running")
    assert world.result("wait_for_flow", "paid") == {"run_id": "payment"}
    world.send(CancelRun("waiter", "unpaid", "No."))
    assert not left_over(world)


BOTH, LATER = {"key": "k", "partition": "p"}, {"logical_time": START.replace(hour=13)}


@pytest.mark.parametrize(
    ("waiter", "other", "matches"),
    [
        (BOTH, {}, True),
        (BOTH, LATER, False),
        ({}, BOTH, True),
        ({}, BOTH | LATER, False),
        ({"key": "k"}, {"partition": "p"}, True),
        ({"key": "k"}, BOTH | LATER, True),
        (BOTH, {"partition": "p"} | LATER, True),
        (BOTH, BOTH | {"partition": "q"}, False),
        (BOTH, BOTH | {"key": "j"}, False),
    ],
)
def test_runs_match_on_what_both_have_or_else_on_logical_time(waiter, other, matches):
    world = partners().start("before", "waiter", **waiter)
    world.start("other", **other).finish()
    world.start("after", "waiter", **waiter)
    assert {world.state("before"), world.state("after")} == {"success" if matches else "running"}


@pytest.mark.parametrize("cancelled", [False, True])
def test_a_wait_that_an_earlier_version_stored_without_its_partition_ends(cancelled):
    world = partners().start("one", "waiter").start("two", "waiter")
    state = world.driver.state
    state.update({name: b"true" for name in state if name.startswith("watched/")})
    state["run/one"] = state["run/one"].replace(b'"partition":null', b'"partition":"p"')
    world.driver.restore()
    if cancelled:
        world.send(CancelRun("waiter", "one", "No."))
        assert len([name for name in state if name.startswith("watch/")]) == 1
    world.start("other").finish()
    assert having(world, "success") == ["one", "two", "other"][cancelled:]
    assert not [name for name in state if name.startswith("watch")]


def test_no_row_grows_with_the_number_of_active_runs():
    world = keyed()
    for number in range(300):
        world.start(f"run{number}", key=str(number))
    assert len(having(world, "running")) == 300
    assert max(map(len, world.driver.state.values())) < 1000


def test_the_active_runs_that_an_earlier_version_listed_keep_their_slots():
    world = Planning(flow_with(max_concurrent_runs=2, overlap="skip")).start("a").start("b")
    state = world.driver.state
    state.apply(dict.fromkeys(name for name in state if name.startswith("slot/")))
    state["admission/flow"] = b'{"limit":2,"active":["a","b"]}'
    world.driver.restore()
    assert "Run a was active" in world.start("c").runs["c"].reason
    world.end("work", run_id="a")
    assert having(world.start("d").start("e"), "running") == ["b", "d"]


def disturb(world, chance, run_id):
    """One of the things that can befall a run."""
    run, driver = world.runs[run_id], world.driver
    match chance.choice(
        ["cancel", "bulk", "repair", "pause", "discard", "letter", "wait", "crash"]
    ):
        case "cancel":
            world.send(CancelRun("flow", run_id, "No."))
        case "bulk":
            ids = Payload(json.dumps([id for id, it in world.runs.items() if it.key == run.key]))
            states = (RunState.QUEUED, RunState.RUNNING)
            world.send(CancelRuns("request", "flow", "me", run_ids=ids, states=states, filters=""))
        case "repair" if run.state in ("failed", "cancelled"):
            world.send(RepairRun("request", "flow", "me", run_id))
        case "pause":
            world.send(PauseChanged("flow", chance.random() < 0.5))
        case "discard":
            world.send(DiscardQueued("request", "flow", "me"))
        case "letter" if (run_id, "work") not in world.out:
            event = CancelRun("flow", run_id, "No.")
            world.note(driver.step(lambda step: driver.machine.core.give_up(step, event, "Bad.")))
        case "wait":
            world.advance(40)
        case "crash":
            driver.restore()


@pytest.mark.parametrize("seed", range(40))
def test_whatever_befalls_the_runs_the_limits_and_order_hold_and_nothing_leaks(seed):
    chance = random.Random(seed)
    per_key, overall = chance.choice((1, 2)), chance.choice((1, 3, 99))
    overlap = chance.choice(("queue", "queue", "coalesce", "skip", "replace"))
    world = keyed(
        max_runs_per_key=per_key, max_concurrent_runs=overall, overlap=overlap, timeout="1m"
    )
    started_by_hand = set()
    for number in range(120):
        draw = chance.random()
        if draw < 0.5 or not world.runs:
            key, by_hand = chance.choice("aaabcd"), chance.random() < 0.2
            world.start(
                f"{number:03}", events=["x"], key=key, by_hand=ByHand("ada") if by_hand else None
            )
            started_by_hand |= {f"{number:03}"} if by_hand else set()
        elif draw < 0.8 and world.out:
            ready = world.out.pop(chance.choice(list(world.out)))
            result = chance.choice((failure(), Result(Outcome.LOST), Result(Outcome.SUCCEEDED)))
            world.note(world.driver.feed(AttemptEnded(ready.attempt, world.driver.now, result)))
        else:
            disturb(world, chance, chance.choice(list(world.runs)))
    world.send(PauseChanged("flow", paused=False))
    world.finish()
    assert all(run.state.ended for run in world.runs.values())
    assert not left_over(world)

    active, order = {}, defaultdict(list)
    for status in only(RunStatus, world.messages):
        active.pop(status.run_id, None)
        if status.state == "running":
            active[status.run_id] = status.key
            assert len(active) <= overall
            assert max(Counter(active.values()).values()) <= per_key
            if not status.repairs and status.run_id not in started_by_hand:
                order[status.key].append(status.run_id)
    assert all(ids == sorted(ids) for ids in order.values())
    prune(world)
    assert list(world.driver.state) == ["admission/flow"]
    assert "running" not in json.loads(world.driver.state["admission/flow"])


@pytest.mark.parametrize("overlap", ["queue", "coalesce"])
def test_cancelled_runs_leave_their_keys_queue_although_its_active_run_goes_on(overlap):
    world = keyed("a0", overlap=overlap)
    for rows in range(1, 450):
        world.start(f"a{rows}", events=["x"], key="a", params={"rows": rows})
    for rows in range(449, 1, -1):
        world.send(CancelRun("flow", f"a{rows}", "No."))
    assert world.driver.state["queued-by-key/flow"] == b"1"
    world.send(CancelRun("flow", "a1", "No."))
    assert sorted(name.partition("/")[0] for name in left_over(world)) == ["key-queue", "slot"]
