"""Handles a request to repair a run, or to rerun or mark its tasks. See also repair_reuse.py."""

from collections.abc import Iterator
from itertools import islice

import msgspec
from msgspec.structs import replace

from headrace_events.messages.operations import RepairRun
from headrace_model.address import Address
from headrace_model.errors import BadValue
from headrace_model.graph import Graph, NodeInfo
from headrace_model.params import resolve_params
from headrace_model.states import RunState, TaskState
from headrace_planner.core import (
    admission,
    attempts,
    control_flow,
    depends_on_past,
    period_order,
    run_events,
    superseded_runs,
)
from headrace_planner.core.run_context import RUN, RunContext, graph_of, params_still_declared
from headrace_planner.core.state import FRAMES, INSTANCES, RepairPlan

_DIFFERENCES_SHOWN = 20


def on_repair(ctx: RunContext, repair: RepairRun) -> None:
    """Raises BadValue, with the reason, to refuse."""
    tasks = [Address(task.node, task.indexes) for task in repair.tasks]
    for task in tasks:
        if task.node not in ctx.graph.nodes or ctx.node_info(task).is_callback:
            raise BadValue(f"{task.label(task.node)} is not a task that can be run by itself.")
    names = ", ".join(map(ctx.graph.label, tasks))
    if ctx.run.state.ended:
        reopen(ctx, repair, frozenset(tasks))
    elif repair.mark:
        _mark_active(ctx, tasks, repair.mark)
    else:
        raise BadValue(f"Run {ctx.run_id} is {ctx.run.state}. Let it end, or cancel it, first.")
    verb = "mark" if repair.mark else "rerun" if tasks else "repair"
    what = f"{names} as {repair.mark}" if repair.mark else names
    params = f"with {repair.params}" if repair.params != "{}" else ""
    version = f"on version {ctx.run.request.release.version}"
    outlets = "" if repair.outlets else "without outlets"
    detail = " ".join(filter(None, (what, params, outlets, version)))
    ctx.step.audit(repair, verb, ctx.run_id, f"{detail:.2000}")
    ctx.step.reply(repair)


def _mark_active(ctx: RunContext, tasks: list[Address], mark: TaskState) -> None:
    for task in tasks:
        instance = ctx.instance(task)
        if instance.state.ended or instance.state is TaskState.PENDING or instance.progress:
            what = "made of several tasks" if instance.progress else instance.state
            raise BadValue(
                f"{ctx.graph.label(task)} is {what}. "
                "While a run is active, only a single task that is queued, running or waiting can "
                "be marked. Let the run end first."
            )
        attempts.withdraw(ctx, task, mark)


def reopen(ctx: RunContext, repair: RepairRun, tasks: frozenset[Address]) -> None:
    run, old = ctx.run, ctx.graph
    if run.merged_into:
        raise BadValue(f"Run {run.merged_into} took the events of this one. Repair that instead.")
    if tasks and not ctx.step.get(FRAMES, ctx.key(RUN)):
        raise BadValue(f"Run {ctx.run_id} never started. To run all of it, use `repair`.")
    if not tasks and run.state is RunState.SUCCESS and not _has_a_failure(ctx):
        raise BadValue(f"Nothing failed in run {ctx.run_id}. To run a task again, use `rerun`.")
    if why := period_order.why_outdated(ctx):
        raise BadValue(
            f"{why} This one would write an older result. If that one has failed too, repair it. "
            "Otherwise there is nothing left to do."
        )
    release = repair.release or run.request.release
    new = graph_of(ctx.step, ctx.caches, release)
    if changes := list(islice(_differences(old, new), _DIFFERENCES_SHOWN)):
        raise BadValue(
            f"The graph that is deployed no longer fits run {ctx.run_id}: {'; '.join(changes)}. "
            "Deploy the fix with the tasks and edges that the run has, and change them after the "
            "repair. Pass --original-code to repair it without the fix, or start a new run."
        )
    earlier = params_still_declared(run.request, new)
    params = resolve_params(new.workflow.params, earlier | msgspec.json.decode(repair.params))
    if reuses := superseded_runs.reuses_results(ctx, tasks, downstream=repair.downstream):
        # New code may declare other parameters, and the later run may have had either code.
        for each in (params, run.request.params) if repair.params == "{}" else (params,):
            if why := superseded_runs.why_superseded(ctx, each):
                raise BadValue(why)
    ctx.graph = new
    if tasks and not repair.mark:
        _require_one_to_run(ctx, tasks)
    ctx.update_run(
        request=replace(run.request, release=release, params=params, outlets=repair.outlets),
        generation=run.generation + 1,
        repair_plan=RepairPlan(
            tasks, repair.downstream, repair.mark, run.state is RunState.SUCCESS, reuses
        ),
        outcome=None,
        tasks_done=False,
        callbacks=0,
        is_replaced=False,
        ended_at=None,
    )
    run_events.start_listening(ctx)
    period_order.replace_older(ctx)
    admission.start_or_queue(ctx)
    depends_on_past.wake_dependents(ctx.step, ctx.run_id)


def _require_one_to_run(ctx: RunContext, tasks: frozenset[Address]) -> None:
    reasons = []
    for task in tasks:
        if (why := control_flow.why_unreachable(ctx, task)) is None:
            return
        reasons.append(why)
    raise BadValue(f"{min(reasons)} Rerun a task before it, or repair the run.")


def _has_a_failure(ctx: RunContext) -> bool:
    """A run can succeed with one, through `allow_failure` or its result rule."""
    return any(
        (task := ctx.step.get(INSTANCES, ctx.key(Address(node.id)))) and task.state.is_failure
        for node in ctx.graph.workflow.root.nodes
    )


def _differences(old: Graph, new: Graph) -> Iterator[str]:
    """What stops a repair on new code: a change to the tasks, their nesting or their edges."""
    before, after = old.nodes, new.nodes
    for node in sorted(before.keys() | after.keys()):
        info = before.get(node) or after[node]
        if info.is_callback:
            continue
        if node not in before or node not in after:
            if info.node.shown_as is None:
                yield f"{node} was {'removed' if node in before else 'added'}"
        elif (was := _shape(before[node])) != (now := _shape(after[node])):
            yield f"{info.node.name} was {was}, and is now {now}"


def _shape(info: NodeInfo) -> str:
    parents = sorted(
        f"{dep.source} (as a branch)" if dep.outcomes is not None else dep.source
        for dep in info.upstream.values()
        if dep.is_parent
    )
    inside = f" in {info.owner}" if info.owner else ""
    kind = type(info.node.body).__name__.lower()
    return f"a {kind}{inside} after {', '.join(parents) or 'nothing'}"
