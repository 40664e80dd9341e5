"""What a join reads and writes does not grow with what waits. Rows and blobs are counted."""

import json
from collections import Counter

import pytest

from headrace import Asset, Cron
from headrace_events.messages.operations import AskPending, AskTrigger, SetPaused
from headrace_events.messages.public import AssetUpdate
from headrace_events.messages.runs import RunRequest
from headrace_events.processor.step import Origin, Step
from headrace_events.records import Partition
from headrace_model import limits
from tests.support.cores import only
from tests.support.triggering import HOUR, Triggering

A, B, C = Asset("a"), Asset("b"), Asset("c")


@pytest.fixture
def reads(monkeypatch):
    counts, get, unpack_all = Counter(), Step.get, Step.unpack_all

    def counted_get(step, table, key):
        counts["rows"] += 1
        return get(step, table, key)

    def counted_unpack(step, payloads):
        found = unpack_all(step, payloads)
        counts["blobs"] += sum(bool(each.blob) for each in payloads)
        return found

    monkeypatch.setattr(Step, "get", counted_get)
    monkeypatch.setattr(Step, "unpack_all", counted_unpack)
    return counts


def feed(world, asset, id, partition=None, data=None):
    """Without firing the timers that follow."""
    update = AssetUpdate(asset, id, partition, data and json.dumps(data))
    return only(RunRequest, world.driver.feed(update, Origin(Partition("asset-updates", 0), 0)))


def waiting(on, count):
    world = Triggering(on)
    for number in range(count):
        world.update("a", f"a{number}", f"p{number:04}")
    return world


def test_an_update_with_no_partition_reads_no_partition_that_it_does_not_release(reads):
    rows = []
    for count in (3, 300):
        world = waiting(A & B & C, count)
        reads.clear()
        assert world.update("b", "b1") == []
        rows.append(reads["rows"])
    assert rows[0] == rows[1]


def test_an_hour_and_a_resume_cost_the_same_after_many_days_as_after_two(reads):
    world, rows = Triggering(Asset("a", "hour").complete("day")), []
    for day in range(1, 13):
        reads.clear()
        for hour in range(24):
            world.update("a", partition=f"2026-01-{day:02}T{hour:02}")
        for paused in (True, False):
            world.send(SetPaused(f"{day}{paused}", "flow", "me", paused=paused))
        rows.append(reads["rows"])
    assert len(set(rows[1:])) == 1


def test_many_partitions_are_released_in_steps_through_restarts_and_in_order():
    world = waiting(A & B, 300)
    runs = feed(world, "b", "b1")
    assert len(runs) <= 50
    while (messages := world.driver.fire_one()) is not None:
        assert len(messages) <= 50
        runs += messages
        world.driver.restore()
    assert world.taken(runs) == [[f"a{n}", "(b1)" if n else "b1"] for n in range(300)]


def test_what_comes_during_a_release_is_treated_as_if_the_release_had_been_instant():
    world = waiting(A & B, 120)
    feed(world, "b", "b1")
    assert feed(world, "a", "new", "p0100x") + feed(world, "a", "newer", "p0100x") == []
    assert world.taken(feed(world, "a", "fix", "p0119")) == [["a119", "(b1)"], ["fix", "(b1)"]]
    assert world.taken(feed(world, "b", "b2")) == [["new", "newer", "b2"]]
    assert {ids[1] for ids in world.taken(world.driver.settle())} == {"(b1)"}


def test_released_runs_cite_only_the_newest_of_many_events():
    world = Triggering(A & B & C)
    for number in range(150):
        world.update("a", f"a{number}", f"p{number:03}"[:3])
        world.update("b", f"b{number}")
    first, *others = world.taken(world.update("c", "c1"))
    assert len(first) == 10 + 150 + 1
    assert {(len(ids), ids[-2]) for ids in others} == {(10 + 100 + 1, "(b149)")}


@pytest.mark.parametrize("partition", [None, "p"])
def test_updates_too_large_for_one_run_go_to_several_and_each_to_just_one(monkeypatch, partition):
    monkeypatch.setattr(limits, "BATCH_BYTES", 350_000)
    world = Triggering(A & Cron("0 13 * * *"))
    for number in range(7):
        feed(world, "a", str(number), partition, f"{number}" * 100_000)
    assert world.taken(world.advance(HOUR)) == [
        ["0", "1", "2", "tick"],
        ["3", "4", "5", "(tick)"],
        ["6", "(tick)"],
    ]
    assert world.update("a", "next", partition) == []


def test_why_reads_only_the_blobs_that_it_shows_and_pending_reads_none(reads):
    world = Triggering(A & B)
    for number in range(30):
        feed(world, "a", str(number), data="x" * 100_000)
    reads.clear()
    world.send(AskPending("1", "flow", "me"))
    world.send(AskTrigger("2", "", "me"))
    assert reads["blobs"] == 0
    world.send(AskTrigger("3", "flow", "me", with_events=True))
    assert len(world.driver.blobs) > 30
    assert reads["blobs"] <= 4  # two, in a step that runs again once its answer is stored


def test_partitions_that_waited_in_an_earlier_version_are_released():
    world = waiting(A & B, 3)
    for key in [it for it in world.driver.state if it.startswith(("waiting-", "pending-counts"))]:
        del world.driver.state[key]
    world.driver.restore()
    assert [run.partition for run in world.update("b", "b1")] == ["p0000", "p0001", "p0002"]
