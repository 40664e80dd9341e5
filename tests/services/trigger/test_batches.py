"""Batches and debounce."""

import json
import random
from datetime import timedelta

import msgspec
import pytest
from msgspec.structs import replace

from headrace import Asset, Topic, empty
from headrace_events.messages.operations import AskPending, AskTriggerBlobs, DiscardEvents
from headrace_events.messages.payloads import Payload
from headrace_events.messages.runs import RunRequest
from headrace_events.messages.trigger_inbox import EventRouted
from headrace_events.topics import partition_of
from headrace_model.limits import BATCH_BYTES, MIB
from headrace_trigger.core.triggers import TimerEvent, Triggers
from headrace_trigger.core.user_topics import topic_discards
from tests.support.cores import Driver, only
from tests.support.streams import Streaming

T, U = Topic("t"), Topic("u")
KEYED = T.key_by("data.k")


def test_a_batch_closes_when_it_is_full_or_its_wait_is_over():
    flow = Streaming(KEYED.batch(3, wait="10s"))
    runs = flow.read(*(flow.event(n, k=key) for n, key in enumerate("abaaa")))
    assert flow.keyed(runs) == ["a: 0 2 3"]

    assert flow.wait(5) + flow.record(5, k="b") + flow.record(6, k="c") + flow.wait(4.9) == []
    flow.driver.restore()
    assert flow.keyed(flow.wait(0.1)) == ["a: 4", "b: 1 5"]
    assert flow.keyed(flow.wait(5)) == ["c: 6"]
    assert flow.left_behind() == []


def test_a_batch_that_fills_up_leaves_no_timer():
    flow = Streaming(KEYED.batch(2, wait="1d"))
    assert flow.keyed(flow.record(1, k="a") + flow.record(2, k="a")) == ["a: 1 2"]
    assert flow.left_behind() == []


def test_each_partition_has_its_own_batch():
    flow = Streaming(Asset("a").batch(9, wait="1s"))
    for id, partition in enumerate("pqp"):
        flow.update("a", str(id), partition)
    runs = flow.advance(1)
    assert ([run.partition for run in runs], flow.taken(runs)) == (["p", "q"], [["0", "2"], ["1"]])


def test_a_debounce_waits_for_quiet_but_no_longer_than_max_wait():
    flow = Streaming(KEYED.debounce("10s", max_wait="25s"))
    flow.record("b1", k="b")
    closed = {}
    for second in range(45):
        if second in (0, 8, 16, 24, 32):
            flow.record(second, k="a")
        if runs := flow.wait(1):
            closed[second + 1] = flow.keyed(runs)

    assert closed == {10: ["b: b1"], 25: ["a: 0 8 16 24"], 42: ["a: 32"]}
    assert flow.left_behind() == []


def test_a_debounce_takes_its_parameters_from_the_last_event():
    def body(n: int):
        empty()

    flow = Streaming(KEYED.params(n="data.n").debounce("1s"), body=body)
    flow.read(flow.event(1, k="a", n=1), flow.event(2, k="a", n=2))
    assert [json.loads(run.params) for run in flow.wait(1)] == [{"n": 2}]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("on", [KEYED.batch(4, wait="5s"), KEYED.debounce("3s", max_wait="9s")])
def test_which_events_share_a_batch_does_not_depend_on_when_they_are_read(on, seed):
    chance, live, late = random.Random(seed), Streaming(on), Streaming(on)
    events = []
    for n in range(120):
        live.wait(chance.choice([0, 0.5, 1, 2]))
        events.append(live.event(n, k=chance.choice("abc"), pad="x" * chance.randrange(600)))
        live.read(events[-1])
    live.wait(60)

    late.driver.now = live.driver.now
    while events:
        count = chance.randrange(1, 20)
        late.read(*events[:count])
        del events[:count]
        late.down_for(chance.choice([0, 20]))  # timers fall due while records are unread
    late.wait(60)

    assert sorted(late.keyed(late.runs)) == sorted(live.keyed(live.runs))
    assert sum(map(len, live.taken(live.runs))) == 120
    assert late.left_behind() == live.left_behind() == []


def test_a_batch_stays_open_until_every_partition_has_passed_on_its_updates():
    flow, owner = Streaming(), partition_of("flow", 2)
    flow.driver = Driver(lambda step: Triggers(step, owner, 2), TimerEvent)
    flow.deploy(Asset("a").batch(9, wait="1s"))

    def arrive(id, ago):
        json = msgspec.json.encode(flow.event(id, ago=ago)).decode()
        return flow.send(EventRouted("flow", "asset a", json))

    assert arrive(1, ago=0) + flow.advance(5) + arrive(2, ago=4.5) == []
    while not flow.runs:
        flow.send(flow.messages.pop())  # the question, on its way from partition to partition
    assert flow.keyed(flow.runs) == ["None: 1 2"]


def test_records_from_a_slow_clock_still_share_a_batch():
    flow = Streaming(T.batch(9, wait="10s"))
    assert flow.record(1, ago=3600) + flow.wait(2) + flow.record(2, ago=3600) == []
    assert flow.keyed(flow.wait(8)) == ["None: 1 2"]


def test_a_batch_is_cut_before_it_passes_the_size_limit_and_prune_keeps_its_blobs():
    flow = Streaming(T.batch(100, wait="1s"))
    for n in range(3):
        flow.read(*(flow.event(f"{n}.{m}", pad="x" * (MIB - 1000)) for m in range(6)))
    in_use = flow.ask(AskTriggerBlobs("request", "flow", "ann"))
    flow.driver.blobs = {key: it for key, it in flow.driver.blobs.items() if key[:8] in in_use} | {
        run.events.blob.digest: flow.driver.unpack(run.events) for run in flow.runs
    }
    flow.driver.restore()
    flow.wait(1)

    assert list(map(len, flow.taken(flow.runs))) == [16, 2]
    assert flow.runs[0].events.size <= BATCH_BYTES


def test_a_closed_batch_is_one_side_of_a_join():
    flow = Streaming(KEYED.batch(2, wait="10s") & U.key_by("data.k"))
    assert flow.record("u", k="a", topic="u") + flow.record(1, k="a") == []
    assert flow.keyed(flow.record(2, k="a")) == ["a: 1 2 u"]


def test_no_batch_closes_during_a_pause_and_held_events_join_theirs():
    flow = Streaming(KEYED.batch(9, wait="10s"))
    flow.read(flow.event(1, k="a"), flow.event(2, k="b"))
    flow.pause()
    assert flow.read(flow.event(3, k="a"), flow.event(4, k="a")) + flow.wait(60) == []
    assert flow.state().pending == 4

    assert flow.keyed(flow.pause(False) + flow.wait(0)) == ["a: 1 3 4", "b: 2"]
    assert flow.left_behind() == []


def test_discard_drops_one_event_of_a_batch_or_all():
    flow = Streaming(KEYED.batch(3, wait="10s"))
    flow.read(*(flow.event(n, k=key) for n, key in enumerate("aab")))
    assert flow.keyed(flow.discard("0")) == ["-: 0"]
    assert flow.keyed(flow.wait(10)) == ["a: 1", "b: 2"]

    flow.read(*(flow.event(n, k=key) for n, key in enumerate("aab")))
    assert flow.keyed(flow.discard()) == ["-: 0 1 2"]
    assert flow.left_behind() == []


def test_a_deploy_of_other_rules_puts_open_batches_through_them():
    flow = Streaming(KEYED.batch(9, wait="1h"))
    flow.read(*(flow.event(n, k=n % 300, j=n % 2) for n in range(600)))

    flow.deploy(T.where("id != '7'").key_by("data.j").batch(1000, wait="1s"))
    runs = flow.wait(1)

    assert [run.key for run in runs] == ["0", "1"]
    assert sorted(int(id) for ids in flow.taken(runs) for id in ids) == [*range(7), *range(8, 600)]
    assert flow.left_behind() == []


def test_a_new_event_does_not_overtake_those_that_a_deploy_has_yet_to_move():
    flow = Streaming(Asset("a").key_by("'k'").batch(9, wait="1h"))
    flow.update("a", "old")
    flow.driver.feed(flow.deployment(Asset("a").key_by("'k'")))  # and no timer fires yet
    assert flow.keyed(flow.update("a", "new")) == ["k: old", "k: new"]


def test_several_deploys_during_a_pause_lose_nothing():
    flow = Streaming(KEYED.batch(9, wait="1s"))
    flow.record(1, k="a")
    flow.pause()
    for on in (KEYED.batch(8, wait="1s"), KEYED.batch(9, wait="1s"), KEYED.debounce("1s")):
        assert flow.deploy(on) == []
    assert flow.keyed(flow.pause(False) + flow.wait(1)) == ["a: 1"]
    assert flow.left_behind() == []


@pytest.mark.parametrize("paused", [False, True])
@pytest.mark.parametrize("removed", ["trigger", "workflow"])
def test_events_whose_trigger_is_removed_show_as_skipped(removed, paused):
    flow = Streaming(KEYED.where("id != '3'").batch(9, wait="1s"))
    flow.read(flow.event(1, k="a"), flow.event(2, k="b"), flow.event(3))
    flow.advance(1)  # the topic's watcher is asked, and has not answered
    flow.pause(paused)

    if removed == "workflow":
        runs = flow.send(replace(flow.deployment(U), definitions=Payload("[]")))
    else:
        runs = flow.deploy(U) + flow.pause(False)

    assert flow.keyed(runs) == ["-: 1 2"]
    assert f"A deploy removed the {removed}" in runs[0].skip_because
    assert [key for key in flow.left_behind() if not key.startswith("paused-in")] == []
    assert not any(key.startswith("rule-counts") for key in flow.driver.state)


def test_many_keys_are_counted_sampled_and_closed_in_bounded_steps():
    flow = Streaming(KEYED.batch(9, wait="10s"))
    for start in range(0, 3000, 200):
        flow.read(*(flow.event(n, k=n) for n in range(start, start + 200)))

    state = flow.state()
    [side] = state.sides
    assert (state.pending, side.open_batches, side.in_batches) == (3000, 3000, 3000)
    assert side.next_close == flow.driver.now + timedelta(seconds=10)
    assert 0 < len(state.events) < 1500
    assert len(flow.ask(AskPending("request", "flow", "ann"))) == 3000
    assert len(flow.wait(10)) == 3000
    assert flow.driver.largest_transaction < 1000
    assert flow.left_behind() == []


@pytest.mark.parametrize("how", ["discard", "removal"])
def test_many_groups_are_dropped_in_bounded_steps_that_spare_newer_events(how):
    on = KEYED.batch(2, wait="10s") & U.key_by("data.k")
    flow = Streaming(on)
    for start in range(0, 3000, 150):  # half of the keys have a closed batch, which awaits U
        flow.read(*(flow.event(n, k=n * 2 // 3) for n in range(start, start + 150)))
    flow.driver.largest_transaction = 0

    if how == "discard":
        first = flow.driver.feed(DiscardEvents("request", "flow", "ann", ()))
        (asked,) = flow.driver.step(lambda step: topic_discards.finish(step, "flow"))
        assert asked.discarded == 3000
    else:
        first = flow.driver.feed(replace(flow.deployment(on), definitions=Payload("[]")))
        flow.driver.feed(flow.deployment(on))
    flow.driver.restore()
    runs = only(RunRequest, first) + flow.read(flow.event("new", k=1999), flow.event("er", k=1999))

    assert flow.driver.largest_transaction < 1000
    assert all(run.skip_because for run in runs)
    assert sorted(int(id) for ids in flow.taken(runs) for id in ids) == [*range(3000)]
    assert flow.keyed(flow.record("u", k=1999, topic="u")) == ["1999: new er u"]
    assert flow.discard() == []
    assert [key for key in flow.left_behind() if key.startswith("group")] == []
