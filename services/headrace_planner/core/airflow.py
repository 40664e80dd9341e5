"""What only Airflow's DAGs need: how their maps and runs end, and what their operators ask."""

from collections.abc import Iterator

from msgspec.structs import replace

from headrace_events.messages.payloads import NULL, Payload
from headrace_events.messages.task_queries import (
    GetOutputs,
    GetPreviousRun,
    GetRun,
    Outputs,
    RunView,
)
from headrace_events.processor.step import Step
from headrace_model.address import Address
from headrace_model.bindings import Output
from headrace_model.graph import NodeInfo
from headrace_model.joins import FAILURES, Ending
from headrace_model.spec import Map
from headrace_model.states import TaskState
from headrace_planner.core.depends_on_past import earlier_runs
from headrace_planner.core.run_context import Caches, RunContext
from headrace_planner.core.state import INSTANCES, RUN_AT, RUNS, Gathered, Instance, time_key

_WORST_FIRST = (Ending.FAILED, Ending.UPSTREAM_FAILED, Ending.SUCCESS, Ending.SKIPPED)


def read_items(
    ctx: RunContext, address: Address, body: Map, indexes: range, so_far: Gathered
) -> tuple[Gathered, list[Payload]]:
    """Add the endings and errors of these items, and give their results."""
    endings = dict(so_far.endings)
    results, errors = [], []
    for node in body.scope.nodes:
        addresses = [Address(node.id, (*address.indexes, index)) for index in indexes]
        # Read as stored, because a repair does not rewrite the items that it keeps.
        instances = [ctx.step.require(INSTANCES, ctx.key(each)) for each in addresses]
        seen = frozenset(Ending.of(each.state) for each in instances)
        endings[node.id] = seen.union(endings.get(node.id, ()))
        for at, each in zip(addresses, instances, strict=True):
            if each.state.is_failure:
                errors.append(f"{ctx.graph.label(at)} failed: {each.error or '':.1000}")
            if body.scope.output == Output(node.id) and each.result and each.result != NULL:
                results.append(each.result)
    failure, failures = so_far.failure or next(iter(errors), None), so_far.failures + len(errors)
    return replace(so_far, endings=endings, failure=failure, failures=failures), results


def map_outcome(ctx: RunContext, address: Address, read: Gathered) -> tuple[TaskState, str | None]:
    """A map's state and error. It also stores the endings that its children will see."""
    seen = ctx.update(address, endings=read.endings).endings_of()
    error = f"{read.failures:,} of its instances failed. {read.failure}" if read.failures else None
    return TaskState(min(seen, key=_WORST_FIRST.index)), error


def fails_its_frame(ctx: RunContext, info: NodeInfo, instance: Instance) -> bool:
    """A run fails only through one of the DAG's leaves, which may be inside a map."""
    if info.depth:  # any failure fails an item, so that a repair does not keep it
        return Ending.of(instance.state) in FAILURES
    leaves, inside = ctx.graph.leaves, ctx.graph.scopes.get(info.node.id)
    parts = [node.id for node in inside.nodes if node.id in leaves] if inside else []
    counts = bool(parts) or info.node.id in leaves
    return counts and not instance.endings_of(parts).isdisjoint(FAILURES)


def get_run(step: Step, caches: Caches, query: GetRun, workflow: str) -> RunView | None:
    time = query.logical_time
    run_id = step.get(RUN_AT, time_key(workflow, time)) if time else query.run_id
    run = step.get(RUNS, run_id) if run_id else None
    if run is None or run.request.workflow != workflow:
        return None
    return _run_view(RunContext(step, caches, run), query.tasks)


def get_previous_run(ctx: RunContext, query: GetPreviousRun) -> RunView | None:
    for run in earlier_runs(ctx.step, ctx.run):
        if query.state in (None, run.state):
            return _run_view(RunContext(ctx.step, ctx.caches, run), ())
    return None


def get_outputs(ctx: RunContext, query: GetOutputs) -> list[Outputs]:
    return [
        Outputs(at, each.state, each.attempts, each.result, each.values, each.notes)
        for at, each in _instances(ctx, query.task, query.index)
    ]


def _run_view(ctx: RunContext, tasks: tuple[str, ...] | None) -> RunView:
    run = ctx.run
    if tasks is None:
        nodes = (info.node for info in ctx.graph.nodes.values() if not info.is_callback)
        tasks = tuple(node.name for node in nodes if not isinstance(node.body, Map))
    return RunView(
        ctx.run_id,
        run.state,
        run.request.logical_time,
        run.started_at,
        run.ended_at,
        causes=tuple({event.kind: None for event in ctx.events()}),
        tasks={task: [(at, it.state) for at, it in _instances(ctx, task)] for task in tasks},
    )


def _instances(
    ctx: RunContext, task: str, index: int | None = None
) -> Iterator[tuple[int | None, Instance]]:
    """A task's instances with their map indexes. A map with no items is given in their place."""
    nodes = ctx.graph.nodes
    node = f"{task}[]" if f"{task}[]" in nodes else task
    if node not in nodes or nodes[node].depth > 1:
        return
    whole = ctx.instance(Address(nodes[node].owner or node))
    if not nodes[node].depth or not (whole.progress and whole.progress.size):
        yield None, whole
        return
    for at in range(whole.progress.size) if index is None else [index]:
        address = Address(node, (at,))
        # A repair does not rewrite the items that it keeps, so their rows are older.
        stored = ctx.step.get(INSTANCES, ctx.key(address))
        is_settled = whole.state.ended or (stored and stored.state is TaskState.SUCCESS)
        yield at, stored if stored and is_settled else ctx.instance(address)
