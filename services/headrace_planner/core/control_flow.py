"""Control flow within a frame: from each ended node to the verdicts of those after it."""

from itertools import chain, islice

from msgspec.structs import replace

from headrace_model import joins
from headrace_model.address import Address
from headrace_model.graph import Dependency, NodeInfo
from headrace_model.joins import Ending, Verdict
from headrace_model.spec import Loop, Map
from headrace_model.states import TaskState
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
from headrace_planner.core.work_items import (
    EnterFrame,
    ExpandMap,
    Propagate,
    StopFrame,
    StopItems,
    WarnSlow,
)

_PARENTS_LOOKED_AT = 50


def enter(ctx: RunContext, work: EnterFrame) -> None:
    nodes = ctx.graph.scopes[work.address.node].nodes
    for cursor in range(work.cursor, len(nodes)):
        if ctx.is_step_full:
            return ctx.enqueue(EnterFrame, work.address, cursor)
        address = Address(nodes[cursor].id, work.address.indexes)
        if ctx.node_info(address).outer_upstream:
            _hear_from_outside(ctx, address)
        elif _verdict(ctx.node_info(address), JoinState()) is not None:
            _consider(ctx, address)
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
        _hear(ctx, info.downstream[cursor], address, instance)
    if instance.state is TaskState.SUCCESS and not instance.is_kept:
        attempts.run_callback(ctx, address, "on_success", None)
    # The instances of a map or loop have had their own callbacks.
    elif instance.state.is_failure and not (instance.is_kept or instance.failed_inside):
        attempts.run_callback(ctx, address, "on_failure", instance.error)
    if not info.depth:
        run_watchers.notify(ctx.step, ctx.run)
        depends_on_past.wake_followers(ctx.step, ctx.run_id)
    return frames.on_node_end(ctx, address, instance)


def _hear(ctx: RunContext, link: Dependency, source: Address, ended: Instance) -> None:
    address = Address(link.target, source.indexes)
    listener = ctx.instance(address)
    if listener.state is not TaskState.PENDING:
        return
    join_state = _heard(ctx.node_info(address), listener.join_state, link, ended)
    if listener.earlier:
        join_state = replace(
            join_state,
            links=join_state.links + 1,
            is_stale=join_state.is_stale or not ended.is_kept,
        )
    ctx.update(address, join_state=join_state)
    _consider(ctx, address)


def _hear_from_outside(ctx: RunContext, address: Address) -> None:
    info, join_state = ctx.node_info(address), ctx.instance(address).join_state
    for link in info.outer_upstream.values():
        join_state = _heard(
            info, join_state, link, ctx.instance(ctx.graph.seen_from(address, link.source))
        )
    ctx.update(address, join_state=join_state)
    _consider(ctx, address)


def _heard(info: NodeInfo, join_state: JoinState, link: Dependency, ended: Instance) -> JoinState:
    endings, seen, named = ended.endings_of(link.parts), join_state.seen, join_state.named
    if link.source in info.node.join.sources:
        named |= {(link.source, ending) for ending in endings}
    if _is_untaken(link, ended):
        seen |= {Ending.UNTAKEN}
    elif link.is_parent:
        seen |= endings
    parents, awaited = join_state.parents + link.is_parent, join_state.awaited + link.is_awaited
    return replace(join_state, seen=seen, named=named, parents=parents, awaited=awaited)


def _verdict(info: NodeInfo, join_state: JoinState) -> Verdict | None:
    if join_state.awaited < info.awaited:
        return None
    if not info.parents:
        return Verdict.RUN
    more = min(info.parents - join_state.parents, len(Ending))  # beyond that, more changes nothing
    return joins.decide(info.node.join, join_state.seen, join_state.named, more)


def _consider(ctx: RunContext, address: Address) -> None:
    info, instance = ctx.node_info(address), ctx.instance(address)
    if instance.state is not TaskState.PENDING:
        return
    earlier = repair_reuse.earlier_end(ctx, address, instance)
    if earlier and instance.join_state.links < len(info.upstream):
        return  # whether its earlier end stands can hang on any of them
    if earlier and repair_reuse.is_outdated(ctx, address, instance):
        earlier = None
    verdict, repair_plan = _verdict(info, instance.join_state), ctx.run.repair_plan
    if earlier and repair_reuse.keeps(ctx, address, earlier):
        ctx.put_instance(address, replace(earlier, generation=ctx.run.generation, is_kept=True))
        ctx.enqueue(Propagate, address)
    elif repair_plan.mark and address in repair_plan.tasks:
        ctx.end(address, repair_plan.mark, attempts.MARKED, emits=None)
    elif ctx.stopping_as:
        ctx.end(address, TaskState.CANCELLED, "The run was stopped before its turn.")
    elif verdict is Verdict.SKIP:
        ctx.end(address, TaskState.SKIPPED, _why_not(ctx, address, instance.join_state))
    elif verdict is Verdict.UPSTREAM_FAILED:
        ctx.end(address, TaskState.UPSTREAM_FAILED, _why_not(ctx, address, instance.join_state))
    elif verdict is Verdict.RUN:
        progress = repair_reuse.progress_to_resume(ctx, earlier)
        if why := info.node.policy.depends_on_past and depends_on_past.obstacle(ctx, address):
            ctx.set_state(
                address,
                TaskState.WAITING,
                why,
                awaits_previous_run=True,
                progress_to_resume=progress,
            )
        else:
            _begin(ctx, address, progress)


def check_past(ctx: RunContext, address: Address) -> None:
    instance = ctx.instance(address)
    is_waiting = instance.awaits_previous_run and not instance.state.ended and not ctx.stopping_as
    if is_waiting and depends_on_past.obstacle(ctx, address) is None:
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


def _why_not(ctx: RunContext, address: Address, join_state: JoinState) -> str:
    """Names the first few parents, of those that have ended, that did not simply succeed."""
    info, causes = ctx.node_info(address), []
    for link in islice(
        chain(info.upstream.values(), info.outer_upstream.values()), _PARENTS_LOOKED_AT
    ):
        parent = ctx.graph.seen_from(address, link.source)
        ended = ctx.instance(parent)
        if _is_untaken(link, ended):
            chosen = ", ".join(ended.chosen or ()) or "nothing"
            return f"The branch {ctx.graph.label(parent)} chose {chosen:.200}."
        counts = link.is_parent or link.source in info.node.join.sources
        if counts and ended.state.ended and ended.state is not TaskState.SUCCESS:
            causes.append(f"{ctx.graph.label(parent)} ended as {ended.state}")
    how = " and ".join(causes[:3]) or f"its parents ended as {' or '.join(sorted(join_state.seen))}"
    return f"It runs if {info.node.join.name}, but {how}."


def _is_untaken(link: Dependency, ended: Instance) -> bool:
    is_branch = ended.state is TaskState.SUCCESS and link.outcomes is not None
    return is_branch and set(link.outcomes or ()).isdisjoint(ended.chosen or ())


def stop_frame(ctx: RunContext, work: StopFrame) -> None:
    """Withdraw what is under way. Pending nodes are cancelled as those ends reach them."""
    assert ctx.stopping_as
    nodes = ctx.graph.scopes[work.address.node].nodes
    for cursor in range(work.cursor, len(nodes)):
        if ctx.is_step_full:
            return ctx.enqueue(StopFrame, work.address, cursor)
        address = Address(nodes[cursor].id, work.address.indexes)
        instance = ctx.instance(address)
        if instance.state.ended or instance.state is TaskState.PENDING:
            continue
        if instance.progress:
            ctx.enqueue(StopItems, address)
        else:
            attempts.withdraw(ctx, address, ctx.stopping_as)
    return None


def stop_items(ctx: RunContext, work: StopItems) -> None:
    address, progress = work.address, ctx.instance(work.address).progress
    assert progress
    for index in range(work.cursor, progress.started):
        item = Address(address.node, (*address.indexes, index))
        if ctx.frame(item).open:
            ctx.enqueue(StopFrame, item)
            return ctx.enqueue(StopItems, address, index + 1)
    if isinstance(ctx.node(address).body, Map):
        ctx.enqueue(ExpandMap, address)
    return None
