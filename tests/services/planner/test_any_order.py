"""Random graphs, with events reordered, repeated and interrupted: one outcome, and an end."""

import random
from collections import Counter

import msgspec
import pytest
from msgspec.structs import replace

from headrace import branch, failed, group, sensor, skipped, succeeded, task, workflow
from headrace_events.messages.attempts import (
    AttemptEnded,
    AttemptStarted,
    Outcome,
    Result,
    TaskReady,
)
from headrace_events.messages.payloads import Payload
from headrace_events.messages.public import RunStatus, TaskStatus
from headrace_events.messages.runs import CancelRun
from headrace_model.bindings import Literal, Output
from headrace_model.joins import AIRFLOW_RULES
from headrace_model.policy import Policy, Retries
from headrace_model.spec import DONE, SPEC_FORMAT, ChildRun, Edge, Map, Node, Scope, Task, Workflow
from headrace_planner.core import run_context
from tests.support.cores import only
from tests.support.planning import SKIP, Planning, build, failure, success

GRAPHS, ORDERS = 180, 4
CHILD = Workflow(
    "child", Scope((Node("c", Task("any", {"role": "task"})),)), SPEC_FORMAT, max_concurrent_runs=99
)


@task
def step(*inputs): ...


@sensor
def poll(*inputs): ...


@branch
def choose(*inputs): ...


def random_formula(chance, parents, depth=2):
    if not depth or chance.random() < 0.3:
        return chance.choice([succeeded, failed, skipped])(chance.choice(parents))
    left, right = (random_formula(chance, parents, depth - 1) for _ in range(2))
    return chance.choice([left & right, left | right, ~left])


def add_random_nodes(chance, outside, depth):
    """Tasks, branches, sensors, maps and loops, the last two with more of the same inside."""
    added = []
    for _ in range(chance.randint(2, 7 - 2 * depth)):
        parents = chance.sample(added, min(len(added), chance.randint(0, 3)))
        inputs = [each for each in (*added, *outside) if chance.random() < 0.15]
        rule = chance.choice(["all_success"] * 6 + list(AIRFLOW_RULES))
        if depth and not parents:
            rule = "all_success"  # a rule cannot be about tasks outside its map or loop
        if parents and chance.random() < 0.2:
            rule = random_formula(chance, parents)
        options = {"run_if": rule, "allow_failure": chance.random() < 0.1}
        inner = group(
            lambda *given: add_random_nodes(chance, [*given, *added], depth + 1),
            name="inner",
            concurrency=chance.choice([None, 1, 2]),
            **options,
        )
        options |= {"retries": chance.randint(0, 2), "on_failure": chance.choice([None, print])}
        kind = chance.choice(
            ["task"] * 5 + ["branch", "sensor", "map"] + ["group", "loop"] * (depth < 2)
        )
        if kind in ("map", "group"):
            items = chance.choice([range(chance.randint(0, 3)), *added[-1:]])
            node = (inner if kind == "group" else step.options(**options)).map(items)
        elif kind == "loop":
            node = inner.repeat(*inputs, until=bool, max=3)
        else:
            node = {"task": step, "branch": choose, "sensor": poll}[kind].options(**options)(
                *inputs
            )
        added.append(node)
        parents >> node
    return added[-1]


def random_dag_node(chance, name, earlier, outer=()):
    """With its edges in, as a DAG file gives them. `outer` are the parents of its map."""
    edges = []
    for source in chance.sample([*earlier, *outer], min(len(earlier) + len(outer), 2)):
        parts = [it.id for it in source.body.scope.nodes] if isinstance(source.body, Map) else []
        edges.append(
            Edge(
                source.id,
                name,
                (name,) if not parts and chance.random() < 0.2 else None,
                tuple(chance.sample(parts, min(len(parts), 1))),
                is_parent=chance.random() < 0.85,
            )
        )
    task = Task("any", {"role": "operator"}, queries_planner=True)
    rule = chance.choice(["all_success"] * 4 + list(AIRFLOW_RULES))
    return Node(name, task, rule, Policy(retries=Retries(chance.randint(0, 2)))), edges


def random_dag(seed):
    """Airflow maps, edges into them, edges that only wait, and tasks that query the planner."""
    chance, nodes, edges = random.Random(seed), [], []
    for name in "abcdef"[: chance.randint(2, 6)]:
        node, into = random_dag_node(chance, name, nodes)
        if chance.random() < 0.4:
            parents = [each for each in nodes if each.id in {edge.source for edge in into}]
            inner, inside = [], []
            for number in range(chance.randint(1, 3)):
                each, more = random_dag_node(chance, f"{name}.{number}", inner, parents)
                inner, inside = [*inner, each], inside + more
            scope = Scope(tuple(inner), tuple(inside), Output(inner[-1].id))
            over = (Literal(list(range(chance.randint(0, 3)))),)
            body = Map(over, scope, "product", chance.choice([None, 1]), "skipped", True)
            node = Node(name, body, "all_done")
            into = [Edge(parent.id, name) for parent in parents]
        nodes, edges = [*nodes, node], edges + into
    root = Scope(tuple(nodes), tuple(edges))
    sources = {edge.source for edge in edges}
    last = [node for node in nodes if node.id not in sources]
    leaves = tuple((it.body.scope.nodes[-1] if isinstance(it.body, Map) else it).id for it in last)
    return Workflow("flow", root, SPEC_FORMAT, result_rule="leaves", leaves=leaves)


def outcome_of(world, ready, seed):
    """Fixed by which dispatch it is and by all that it reads, so a stale read would show."""
    work = world.work(ready)
    config = msgspec.json.decode(world.driver.unpack(work.task), type=Task).config
    reads = sorted(work.upstream.items()), work.items, work.previous
    reads += (ready.attempt.run_id, work.history and work.history.child)
    chance = random.Random(f"{seed} {ready.task} {ready.attempt.dispatch} {reads}")
    if config["role"] == "sensor" and chance.random() < 0.5:
        return Result(Outcome.RESCHEDULED, again_after=1)
    if work.history and not work.history.child and chance.random() < 0.2:
        return Result(Outcome.RESCHEDULED, Payload(msgspec.json.encode(ChildRun("child")).decode()))
    choices = [DONE] if config["role"] == "until" else sorted(config.get("choices", {}).values())
    choices += "abcdef" if work.history else ()
    chosen = tuple(name for name in choices if chance.random() < 0.6)
    result = success([chance.random() for _ in range(chance.randint(0, 3))], chosen)
    return chance.choices([result, failure(), SKIP, Result(Outcome.LOST)], [16, 2, 1, 1])[0]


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


def random_spec(seed):
    if seed % 4 == 0:
        return random_dag(seed)
    return build(workflow(lambda: add_random_nodes(random.Random(seed), [], 0), name="flow"))


@pytest.fixture(params=[3, 500], ids=["tiny steps", "whole steps"])
def seeds(request, monkeypatch):
    """With a tiny budget, nearly every work item is stored and interleaved with other events."""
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
