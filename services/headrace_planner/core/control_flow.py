"""Decides, as nodes end, whether the nodes after them run, are skipped or fail."""

from collections.abc import Callable
from itertools import islice

from msgspec.structs import replace

from headrace_model import joins
from headrace_model.address import Address
from headrace_model.graph import Dependency, NodeInfo
from headrace_model.joins import Ending, Verdict
from headrace_model.spec import Loop, Map
from headrace_model.states import MARKED, TaskState
from headrace_planner.core import (
    attempts,
    depends_on_past,
    frames,
    loops,
    maps,
    repair_reuse,
    run_watchers,
    runs,
)
from headrace_planner.core.run_context import RunContext
from headrace_planner.core.state import Instance, JoinState, Progress
from headrace_planner.core.work_items import EnterFrame, Propagate, WarnSlow

_MAX_PARENTS_EXAMINED = 50


def enter(ctx: RunContext, work: EnterFrame) -> None:
    nodes = ctx.graph.scopes[work.address.node].nodes
    for cursor in range(work.cursor, len(nodes)):
        if ctx.is_step_full:
            return ctx.enqueue(EnterFrame, work.address, cursor)
        address = Address(nodes[cursor].id, work.address.indexes)
        if ctx.node_info(address).outer_upstream:
            _join_outer_upstream(ctx, address)
        elif _verdict(ctx.node_info(address), JoinState()) is not None:
            _decide(ctx, address)
    return None


def propagate(ctx: RunContext, work: Propagate) -> None:
    address = work.address
    info, instance = ctx.node_info(address), ctx.instance(address)
    if info.is_callback:
        ctx.update_run(callbacks=ctx.run.callbacks - 1)
        return runs.finish_if_done(ctx)
    for cursor in range(work.cursor, len(info.downstream)):
        if ctx.is_step_full:
            return ctx.enqueue(Propagate, address, cursor)
        _on_upstream_end(ctx, info.downstream[cursor], address, instance)
    if instance.state is TaskState.SUCCESS and not instance.is_kept:
        attempts.run_callback(ctx, address, "on_success", None)
    # The instances of a map or loop have had their own callbacks.
    elif instance.state.is_failure and not (instance.is_kept or instance.failed_inside):
        attempts.run_callback(ctx, address, "on_failure", instance.error)
    if not info.depth:
        run_watchers.notify(ctx.step, ctx.run)
        depends_on_past.wake_dependents(ctx.step, ctx.run_id)
    return frames.on_node_end(ctx, address, instance)


def _on_upstream_end(ctx: RunContext, dep: Dependency, source: Address, ended: Instance) -> None:
    address = Address(dep.target, source.indexes)
    instance = ctx.instance(address)
    if instance.state is not TaskState.PENDING:
        return
    join = _with_ending(ctx.node_info(address), instance.join_state, dep, ended)
    if instance.earlier:
        is_stale = join.is_stale or not ended.is_kept
        join = replace(join, upstream=join.upstream + 1, is_stale=is_stale)
    ctx.update(address, join_state=join)
    _decide(ctx, address)


def _join_outer_upstream(ctx: RunContext, address: Address) -> None:
    """Airflow only: count the upstream nodes outside this node's map, which have all ended."""
    info, join = ctx.node_info(address), ctx.instance(address).join_state
    for dep in info.outer_upstream.values():
        join = _with_ending(info, join, dep, ctx.instance(ctx.graph.seen_from(address, dep.source)))
    ctx.update(address, join_state=join)
    _decide(ctx, address)


def _with_ending(info: NodeInfo, join: JoinState, dep: Dependency, ended: Instance) -> JoinState:
    endings, seen, named = ended.endings_of(dep.parts), join.seen, join.named
    if dep.source in info.node.join.sources:
        named |= {(dep.source, ending) for ending in endings}
    if _is_untaken(dep, ended):
        seen |= {Ending.UNTAKEN}
    elif dep.is_parent:
        seen |= endings
    parents, awaited = join.parents + dep.is_parent, join.awaited + dep.is_awaited
    return replace(join, seen=seen, named=named, parents=parents, awaited=awaited)


def _verdict(info: NodeInfo, join_state: JoinState) -> Verdict | None:
    if join_state.awaited < info.awaited:
        return None
    if not info.parents:
        return Verdict.RUN
    more = min(info.parents - join_state.parents, len(Ending))  # beyond that, more changes nothing
    return joins.decide(info.node.join, join_state.seen, join_state.named, more)


def _decide(ctx: RunContext, address: Address) -> None:
    info, instance = ctx.node_info(address), ctx.instance(address)
    if instance.state is not TaskState.PENDING:
        return
    earlier = repair_reuse.earlier_end(ctx, address, instance)
    if earlier and instance.join_state.upstream < len(info.upstream):
        return  # any upstream node may yet run again, and so outdate its earlier result
    if earlier and repair_reuse.is_outdated(ctx, address, instance):
        earlier = None
    verdict, repair_plan = _verdict(info, instance.join_state), ctx.run.repair_plan
    if earlier and repair_reuse.keeps(ctx, address, earlier.state):
        ctx.put_instance(address, replace(earlier, generation=ctx.run.generation, is_kept=True))
        ctx.enqueue(Propagate, address)
    elif repair_plan.mark and address in repair_plan.tasks:
        ctx.end(address, repair_plan.mark, MARKED, emits=None)
    elif ctx.stopping_as:
        ctx.end(address, TaskState.CANCELLED, "The run was stopped before its turn.")
    elif verdict is Verdict.SKIP:
        ctx.end(address, TaskState.SKIPPED, _reason_not_run(ctx, address))
    elif verdict is Verdict.UPSTREAM_FAILED:
        ctx.end(address, TaskState.UPSTREAM_FAILED, _reason_not_run(ctx, address))
    elif verdict is Verdict.RUN:
        progress = repair_reuse.progress_to_resume(ctx, earlier)
        if why := info.node.policy.depends_on_past and depends_on_past.reason_to_wait(ctx, address):
            ctx.update(address, awaits_previous_run=True, progress_to_resume=progress)
            ctx.set_state(address, TaskState.WAITING, why)
        else:
            _begin(ctx, address, progress)


def check_previous_run(ctx: RunContext, address: Address) -> None:
    instance = ctx.instance(address)
    is_waiting = instance.awaits_previous_run and not instance.state.ended and not ctx.stopping_as
    if is_waiting and depends_on_past.reason_to_wait(ctx, address) is None:
        ctx.update(address, awaits_previous_run=False)
        _begin(ctx, address, instance.progress_to_resume)


def _begin(ctx: RunContext, address: Address, earlier: Progress | None) -> None:
    node = ctx.node(address)
    if node.policy.warn_after:
        ctx.set_timer(ctx.step.now + node.policy.warn_after, WarnSlow, address)
    if isinstance(node.body, Map):
        maps.begin(ctx, address, node.body, earlier)
    elif isinstance(node.body, Loop):
        loops.begin(ctx, address, node.body, earlier)
    else:
        attempts.begin(ctx, address)


def why_unreachable(ctx: RunContext, address: Address) -> str | None:
    """Why a rerun would not get to the node, as all that comes before it stays as it ended."""

    def last_end(at: Address) -> Instance:
        instance = ctx.instance(at)
        return instance if instance.state.ended else instance.earlier or instance

    for info in ctx.graph.enclosing(address.node):
        at, join = ctx.graph.seen_from(address, info.node.id), JoinState()
        for dep in info.dependencies():
            if (source := last_end(ctx.graph.seen_from(at, dep.source))).state.ended:
                join = _with_ending(info, join, dep, source)
        if _verdict(info, join) in (Verdict.SKIP, Verdict.UPSTREAM_FAILED):
            return f"{ctx.graph.label(at)} would not run. {_reason(ctx, at, join, last_end)}"
    return None


def _reason_not_run(ctx: RunContext, address: Address) -> str:
    return _reason(ctx, address, ctx.instance(address).join_state, ctx.instance)


def _reason(
    ctx: RunContext, address: Address, join: JoinState, instance_at: Callable[[Address], Instance]
) -> str:
    """Names the first few parents, of those that have ended, that did not simply succeed."""
    info, seen, causes = ctx.node_info(address), join.seen, []
    counted: set[str] = set()
    for dep in islice(info.dependencies(), _MAX_PARENTS_EXAMINED):
        parent = ctx.graph.seen_from(address, dep.source)
        ended = instance_at(parent)
        if _is_untaken(dep, ended):
            chosen = ", ".join(ended.chosen or ()) or "nothing"
            return f"The branch {ctx.graph.label(parent)} chose {chosen:.200}."
        counts = dep.is_parent or dep.source in info.node.join.sources
        if counts:
            counted.add(ctx.graph.label(parent))
        if counts and ended.state.ended and ended.state is not TaskState.SUCCESS:
            causes.append(f"{ctx.graph.label(parent)} ended as {ended.state}")
    who = counted.pop() if len(counted) == 1 else "its parents"
    how = " and ".join(causes[:3]) or f"{who} ended as {' or '.join(sorted(seen))}"
    return f"It runs if {info.node.join.name}, but {how}."


def _is_untaken(dep: Dependency, ended: Instance) -> bool:
    is_branch = ended.state is TaskState.SUCCESS and dep.outcomes is not None
    return is_branch and set(dep.outcomes or ()).isdisjoint(ended.chosen or ())
