"""What a repair keeps.

A repair goes through the whole run again, as a new generation. Each node either keeps its
earlier result or is decided afresh, so joins, maps and loops never have to undo anything.
"""

from headrace_model.address import Address
from headrace_model.states import TaskState
from headrace_planner.core.run_context import RunContext
from headrace_planner.core.state import Instance, Progress


def earlier_end(ctx: RunContext, address: Address, instance: Instance) -> Instance | None:
    """How the instance ended before, if that was in this same item or pass."""
    if instance.earlier is None:
        return None
    frame = ctx.frame(Address(ctx.node_info(address).owner, address.indexes))
    return instance.earlier if frame.is_replay else None


def is_outdated(ctx: RunContext, address: Address, instance: Instance) -> bool:
    """Whether nothing that it did before can be kept, not even a map's items."""
    repair_plan = ctx.run.repair_plan
    return address in repair_plan.tasks or (repair_plan.downstream and instance.join_state.is_stale)


def keeps(ctx: RunContext, address: Address, state: TaskState) -> bool:
    """Whether a node or a frame that ended in this state is left as it is."""
    tasks = ctx.run.repair_plan.tasks
    if not tasks:
        return state.is_ok
    return not any(_contains(ctx, address, task) for task in tasks)


def progress_to_resume(ctx: RunContext, earlier: Instance | None) -> Progress | None:
    """None makes a map or loop start over, as a loop must if it ran out of passes."""
    if earlier is None:
        return None
    ran_out = earlier.state is TaskState.FAILED and not earlier.failed_inside
    return None if ran_out and not ctx.run.repair_plan.tasks else earlier.progress


def _contains(ctx: RunContext, outer: Address, task: Address) -> bool:
    owners = (info.owner for info in ctx.graph.enclosing(task.node))
    return task.indexes[: len(outer.indexes)] == outer.indexes and outer.node in owners
