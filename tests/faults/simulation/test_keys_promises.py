"""Proof that the simulation notices a key whose order, limit or turn is not kept, or that leaks."""

import pytest
from msgspec.structs import replace

from headrace_dispatcher.core import dispatcher
from headrace_dispatcher.core.backlog import Backlog
from headrace_planner.core import key_queues
from headrace_planner.core.state import ADMISSIONS, KEY_QUEUES, QUEUED, QUEUED_OF_KEY, KeyQueue
from tests.faults.simulation.guarantees import Broken
from tests.faults.simulation.world import simulate

SEEDS_WITH_KEYS = range(3, 1000, 5)
JOIN, COUNT_END = key_queues.join, key_queues.count_end


def join_at_the_front(ctx, name, admission):
    JOIN(ctx, name, admission)
    step, queue = ctx.step, ctx.step.require(KEY_QUEUES, name)
    rows = [f"{name}/{place}" for place in (queue.head, queue.tail - 1)]
    for row, entry in zip(rows, [step.get(QUEUED_OF_KEY, it) for it in rows[::-1]], strict=True):
        step.put(QUEUED_OF_KEY, row, entry)


def end_and_keep_the_row(step, workflow, name):
    COUNT_END(step, workflow, name)
    step.put(KEY_QUEUES, name, step.get(KEY_QUEUES, name) or KeyQueue())


def end_and_go_first(step, workflow, name):
    COUNT_END(step, workflow, name)
    queue, admission = step.get(KEY_QUEUES, name), step.require(ADMISSIONS, workflow)
    if queue and queue.turn is not None and admission.head:
        step.delete(QUEUED, f"{workflow}/{queue.turn}")
        step.put(QUEUED, f"{workflow}/{admission.head - 1}", name)
        step.put(KEY_QUEUES, name, replace(queue, turn=admission.head - 1))
        step.put(ADMISSIONS, workflow, replace(admission, head=admission.head - 1))


FAULTS = {
    "a key keeps its place": ((key_queues, "count_end", end_and_go_first), "keys take turns"),
    "a key always has room": ((KeyQueue, "has_room", True), "a key keeps to its limit"),
    "a new run goes first": ((key_queues, "join", join_at_the_front), "runs start in order"),
    "a key's slot is not freed": ((key_queues, "count_end", lambda *_: None), "every run ends"),
    "a quiet key is kept": ((key_queues, "count_end", end_and_keep_the_row), "leaves nothing"),
    "a pool ignores keys": ((dispatcher, "for_key", lambda limit, key: limit), "keeps to its pool"),
    "a blocked key is not woken": ((Backlog, "unblock", lambda *_: None), "every run ends"),
}


def what_breaks(seed):
    """A fault may break one promise with this seed, and another with the next."""
    try:
        simulate(seed)
    except Broken as broken:
        return str(broken)
    return ""


@pytest.mark.parametrize("fault", FAULTS)
def test_it_notices_if(fault, monkeypatch):
    planted, promise = FAULTS[fault]
    monkeypatch.setattr(*planted)
    assert any(promise in what_breaks(seed) for seed in SEEDS_WITH_KEYS)
