"""The batch log changes what a batch costs, and nothing else."""

import random

import pytest

from headrace import Topic
from headrace_model.errors import BadValue
from headrace_trigger.core import intake
from headrace_trigger.core.by_key import batch_log
from tests.support.streams import Streaming

KEYED = Topic("t").key_by("data.k")


def play(on, seed, *, with_faults):
    chance, flow, number = random.Random(seed), Streaming(on), 0
    for _ in range(60):
        events = [
            flow.event(number := number + 1, k=chance.randrange(12), pad="x" * pad)
            for pad in chance.choices([0, 700, 5000], [30, 9, 1], k=chance.randrange(1, 25))
        ]
        restarts, fails = chance.random() < 0.3, chance.random() < 0.2
        if with_faults and restarts:
            flow.driver.restore()
        if with_faults and fails:
            fail_after_reading(flow, events)
        flow.read(*events)
        flow.wait(chance.choice([0, 0, 0.5, 2]))
    flow.wait(100)
    assert sum(map(len, flow.taken(flow.runs))) == number
    assert flow.left_behind() == []
    indexes = flow.driver.machine.indexes
    assert (indexes[batch_log._BATCHES], indexes[batch_log._NEEDED]) == ({}, {})
    return [flow.driver.unpack(run.events) for run in flow.runs]


def fail_after_reading(flow, events):
    def decide(step):
        intake.offer(step, flow.driver.machine.core.deployed["flow"].definition, "topic t", events)
        raise BadValue("The step fails.")

    with pytest.raises(BadValue):
        flow.driver.step(decide)


@pytest.mark.parametrize(
    "bound", [("MOST_BATCHES", 1000), ("MOST_BATCHES", 5), ("MOST_ROWS", 3)], ids=str
)
@pytest.mark.parametrize("on", [KEYED.batch(20, wait="15s"), KEYED.debounce("3s", max_wait="20s")])
def test_runs_are_as_without_it_through_restarts_and_failed_steps(on, bound, monkeypatch):
    monkeypatch.setattr(batch_log, *bound)
    runs = play(on, bound[1], with_faults=True)
    monkeypatch.setattr(batch_log, "MOST_BATCHES", 0)
    assert runs == play(on, bound[1], with_faults=False)


def test_memory_and_the_log_keep_to_their_bounds(monkeypatch):
    monkeypatch.setattr(batch_log, "MOST_BATCHES", 50)
    monkeypatch.setattr(batch_log, "MOST_ROWS", 10)
    flow = Streaming(KEYED.batch(9, wait="1s"))
    for _ in range(5):
        flow.read(*(flow.event(n, k=n) for n in range(200)))
        flow.driver.restore()
        assert sum(map(len, flow.driver.machine.indexes.values())) <= 50 + 10 + 1
    assert sum(key.startswith("group-log/") for key in flow.driver.state) <= 10
    assert list(map(len, flow.taken(flow.wait(1)))) == [5] * 200


def test_events_of_many_open_batches_share_their_writes():
    flow = Streaming(KEYED.batch(9, wait="1s"))
    flow.read(*(flow.event(n, k=n) for n in range(320)))
    flow.driver.largest_transaction = 0
    flow.read(*(flow.event(n, k=n) for n in range(320)))
    assert flow.driver.largest_transaction < 25
