"""Closes a frame (a run, a map's item or a loop's pass) when its nodes end, or stops it."""

from msgspec.structs import replace

from headrace_model import joins
from headrace_model.address import Address
from headrace_model.errors import BadValue
from headrace_model.graph import NodeInfo
from headrace_model.joins import Ending
from headrace_model.spec import Loop, Map
from headrace_model.states import TaskState
from headrace_planner.core import airflow, attempts, loops, maps, runs
from headrace_planner.core.inputs import Evaluator
from headrace_planner.core.run_context import RUN, RunContext, do_soon
from headrace_planner.core.state import Frame, Instance
from headrace_planner.core.work_items import ExpandMap, StopFrame, StopItems

_FAILURE_VERBS = {TaskState.FAILED: "failed", TaskState.TIMED_OUT: "timed out"}


def on_node_end(ctx: RunContext, address: Address, instance: Instance) -> None:
    info = ctx.node_info(address)
    at = Address(info.owner, address.indexes)
    frame = ctx.frame(at)
    if frame.failure is None and _fails_its_frame(ctx, info, instance):
        detail = f": {instance.error:.1000}" if instance.error else "."
        verb = _FAILURE_VERBS.get(instance.state, "has not run")
        frame = replace(frame, failure=f"{ctx.graph.label(address)} {verb}{detail}")
    if instance.state is TaskState.CANCELLED:
        frame = replace(frame, state=TaskState.CANCELLED)
    frame = replace(
        frame,
        open=frame.open - 1,
        attempts=max(frame.attempts, instance.attempts),
        has_changed=frame.has_changed or (frame.is_replay and not instance.is_kept),
    )
    ctx.put_frame(at, frame)
    if frame.open:
        return
    if at == RUN:
        runs.on_tasks_done(ctx, frame.failure)
        return
    frame = _closed(ctx, at, frame)
    ctx.put_frame(at, frame)
    owner = Address(at.node, at.indexes[:-1])
    if isinstance(body := ctx.node(owner).body, Loop):
        loops.on_pass_end(ctx, owner, body, at.indexes[-1], frame)
    else:
        maps.on_item_end(ctx, owner, frame)


def _fails_its_frame(ctx: RunContext, info: NodeInfo, instance: Instance) -> bool:
    state = instance.state
    if instance.is_kept and state in (TaskState.UPSTREAM_FAILED, TaskState.CANCELLED):
        # A rerun without its downstream tasks may have fixed the cause, and left this as it was.
        return not ctx.run.repair_plan.had_succeeded
    if info.node.policy.allow_failure:
        return False
    if ctx.graph.leaves:
        return airflow.fails_its_frame(ctx, info, instance)
    if ctx.graph.workflow.result_rule == "leaves":  # as in Databricks
        return info.is_leaf and Ending.of(state) in joins.FAILURES
    return state.is_failure


def _closed(ctx: RunContext, at: Address, frame: Frame) -> Frame:
    """The frame with its state and result. It is skipped if all its result nodes were."""
    if frame.failure:
        return replace(frame, state=TaskState.FAILED)
    if frame.state is TaskState.CANCELLED:
        return frame
    graph = ctx.graph
    states = {ctx.instance(graph.seen_from(at, node)).state for node in graph.result_nodes[at.node]}
    if states == {TaskState.SKIPPED}:
        return replace(frame, state=TaskState.SKIPPED)
    try:
        what = f"The result of {graph.label(at)}"
        result = Evaluator(ctx, at).payload(graph.scopes[at.node].output, what)
    except BadValue as problem:
        return replace(frame, state=TaskState.FAILED, failure=str(problem))
    return replace(frame, state=TaskState.SUCCESS, result=result)


def stop_frame(ctx: RunContext, work: StopFrame) -> None:
    """Withdraw its active nodes. Pending nodes are cancelled as those ends reach them."""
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
        if index - work.cursor == maps.ITEMS_READ_PER_STEP:
            return do_soon(ctx.step, StopItems(ctx.run_id, address, index))
        item = address.frame(index)
        if ctx.frame(item).open:
            ctx.enqueue(StopFrame, item)
            return ctx.enqueue(StopItems, address, index + 1)
    if isinstance(ctx.node(address).body, Map):
        ctx.enqueue(ExpandMap, address)
    return None
