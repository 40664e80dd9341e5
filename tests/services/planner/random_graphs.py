"""Seeded random workflows, and the results of their tasks."""

import random

import msgspec

from headrace import branch, failed, group, sensor, skipped, succeeded, task, workflow
from headrace_events.messages.attempts import (
    Outcome,
    Result,
)
from headrace_events.messages.payloads import Payload
from headrace_model.bindings import Literal, Output
from headrace_model.joins import AIRFLOW_RULES
from headrace_model.policy import Policy, Retries
from headrace_model.spec import DONE, SPEC_FORMAT, ChildRun, Edge, Map, Node, Scope, Task, Workflow
from tests.support.planning import SKIP, build, failure, success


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


def random_spec(seed):
    if seed % 4 == 0:
        return random_dag(seed)
    return build(workflow(lambda: add_random_nodes(random.Random(seed), [], 0), name="flow"))
