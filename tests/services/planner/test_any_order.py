"""Random graphs, with events reordered, repeated and interrupted: one outcome, and an end."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from headrace_events.messages.attempts import (
    AttemptEnded,
    AttemptStarted,
    Outcome,
    Result,
    TaskReady,
)
from headrace_events.messages.public import RunStatus, TaskStatus
from headrace_events.messages.runs import CancelRun
from headrace_model.spec import SPEC_FORMAT, Node, Scope, Task, Workflow
from headrace_planner.core import maps, run_context, state
from tests.services.planner.random_graphs import (
    outcome_of,
    random_dag,
    random_spec,
)
from tests.support.cores import only
from tests.support.planning import Planning

GRAPHS, ORDERS = 180, 4
CHILD = Workflow(
    "child", Scope((Node("c", Task("any", {"role": "task"})),)), SPEC_FORMAT, max_concurrent_runs=99
)


def run_in_some_order(spec, seed, order, cancel_chance=0):
    chance, world = random.Random(f"{seed} {order}"), Planning(spec, CHILD)
    driver, delivered = world.driver, [world.request()]
    world.note(driver.feed(delivered[0]))
    for _ in range(100_000):
        if world.runs["r"].state.ended:
            break
        roll = chance.random()
        if roll < cancel_chance:
            world.note(driver.feed(CancelRun(spec.name, "r", "No.")))
        elif roll < 0.1:
            driver.restore()
        elif roll < 0.25:
            world.note(driver.feed(chance.choice(delivered)))
        elif roll < 0.6 and world.out:
            key = chance.choice(list(world.out))
            delivered.append(AttemptStarted(world.out[key].attempt, driver.now, "runner"))
            if chance.random() < 0.7:
                ready = world.out.pop(key)
                result = outcome_of(world, ready, seed)
                if ready.attempt in world.withdrawn and chance.random() < 0.7:
                    result = Result(Outcome.CANCELLED)
                if order % 2:
                    delivered.append(world.go_on(ready, result))
                else:
                    delivered.append(AttemptEnded(ready.attempt, driver.now, result))
            world.note(driver.feed(delivered[-1]))
        elif first := driver.machine.timers.first():
            driver.now = max(driver.now, first[1].due)
            world.note(driver.fire_one())
        else:
            assert world.out, "the run is stuck"
    world.advance(0)
    return world


def assert_ended_cleanly(world):
    for run_id in world.runs:
        statuses = [each for each in only(RunStatus, world.messages) if each.run_id == run_id]
        assert [status.state.ended for status in statuses] == [False, False, True]
    assert all(status.state.ended for status in world.tasks.values())
    assert not world.out
    assert world.driver.machine.timers.first() is None
    dispatches = Counter(ready.attempt for ready in only(TaskReady, world.messages))
    assert set(dispatches.values()) <= {1}
    assert all(status.attempts <= 3 for status in world.tasks.values())


@pytest.fixture(params=[3, 500], ids=["tiny steps", "whole steps"])
def seeds(request, monkeypatch):
    """With a tiny budget, nearly every work item is stored and interleaved with other events."""
    if request.param < 500:
        for module in (state, run_context):
            monkeypatch.setattr(module, "MAP_WINDOW", 1)
        monkeypatch.setattr(maps, "ITEMS_READ_PER_STEP", 1)
    monkeypatch.setattr(run_context, "_STEP_BUDGET", request.param)
    return range(request.param * 1000, request.param * 1000 + GRAPHS)


def test_a_graph_has_one_outcome_in_any_order_of_events(seeds):
    seen = Counter()
    for seed in seeds:
        spec, outcomes = random_spec(seed), []
        for order in range(ORDERS):
            world = run_in_some_order(spec, seed, order)
            assert_ended_cleanly(world)
            tasks = {key: (s.state, s.attempts, s.result) for key, s in world.tasks.items()}
            outcomes.append((world.state(), tasks))
        assert outcomes == outcomes[:1] * ORDERS, f"seed {seed}"
        seen.update([f"run {world.state()}", *set(world.states().values())])
        seen["child run"] += len(world.runs) > 1
    # The graphs must be varied enough for that to mean something.
    for kind in ("run success", "run failed", "failed", "skipped", "upstream_failed", "child run"):
        assert seen[kind] > GRAPHS / 10, seen


def only_waits(edge):
    return not edge.is_parent and edge.outcomes is None


def test_an_edge_that_only_waits_holds_its_target_back_and_changes_no_outcome():
    held_back = 0
    for seed in range(40):
        spec = random_dag(seed)
        if not (waits := [*filter(only_waits, spec.root.edges)]):
            continue
        others = tuple(edge for edge in spec.root.edges if not only_waits(edge))
        without = run_in_some_order(replace(spec, root=Scope(spec.root.nodes, others)), seed, 0)
        for order in range(2):
            world = run_in_some_order(spec, seed, order)
            assert world.states() == without.states(), f"seed {seed}"
            statuses = [each for each in only(TaskStatus, world.messages) if each.run_id == "r"]
            tasks = [status.task for status in statuses]
            for edge in waits:
                earlier = statuses[: tasks.index(edge.target)]
                assert any(it.task == edge.source and it.state.ended for it in earlier), seed
                held_back += 1
    assert held_back > 10


def test_a_run_that_is_cancelled_at_any_moment_ends(seeds):
    cancelled = 0
    for seed in seeds:
        world = run_in_some_order(random_spec(seed), seed, 0, cancel_chance=0.03)
        assert_ended_cleanly(world)
        cancelled += world.state() == "cancelled"
    assert cancelled > GRAPHS / 4
