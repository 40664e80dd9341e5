"""What a repair keeps.

A repair goes through the whole run again, as a new generation. When a node's turn comes, it
either ends at once as it did before, or is decided afresh. So joins, maps and loops need no
logic for undoing anything.
"""

from headrace_model.address import Address
from headrace_model.states import TaskState
from headrace_planner.core.run_context import RunContext
from headrace_planner.core.state import Frame, Instance, Progress

_GOOD = (TaskState.SUCCESS, TaskState.SKIPPED)


def earlier_end(ctx: RunContext, address: Address, instance: Instance) -> Instance | None:
    """How the instance ended before, if that was in this same item or pass."""
    if instance.earlier is None:
        return None
    frame = ctx.frame(Address(ctx.node_info(address).owner, address.indexes))
    return instance.earlier if frame.is_replay else None


def is_outdated(ctx: RunContext, address: Address, instance: Instance) -> bool:
    """Whether all that it did before is void, down to the items of a map."""
    repair_plan = ctx.run.repair_plan
    return address in repair_plan.tasks or (repair_plan.downstream and instance.join_state.is_stale)


def keeps(ctx: RunContext, address: Address, earlier: Instance) -> bool:
    return _stands(ctx, earlier.state) and not _holds_a_chosen_task(ctx, address)


def progress_to_resume(ctx: RunContext, earlier: Instance | None) -> Progress | None:
    """None starts a map or loop over, as one must that ran out of passes."""
    if earlier is None:
        return None
    ran_out = earlier.state is TaskState.FAILED and not earlier.failed_inside
    return None if ran_out and not ctx.run.repair_plan.tasks else earlier.progress


def keeps_frame(ctx: RunContext, address: Address, frame: Frame) -> bool:
    return not frame.open and _stands(ctx, frame.state) and not _holds_a_chosen_task(ctx, address)


def _stands(ctx: RunContext, state: TaskState) -> bool:
    return state in _GOOD or bool(ctx.run.repair_plan.tasks)


def _holds_a_chosen_task(ctx: RunContext, address: Address) -> bool:
    return any(
        task.indexes[: len(address.indexes)] == address.indexes
        and any(info.owner == address.node for info in ctx.graph.enclosing(task.node))
        for task in ctx.run.repair_plan.tasks
    )
