"""What a repair keeps.

A repair goes through the whole run again, as a new generation. When a node's turn comes, it
either ends at once as it did before, or is decided afresh. So joins, maps and loops need no
logic for undoing anything.
"""

from headrace_model.address import Address
from headrace_model.states import TaskState
from headrace_planner.core.run_context import Turn
from headrace_planner.core.state import Frame, Instance, Progress

_GOOD = (TaskState.SUCCESS, TaskState.SKIPPED)


def earlier_end(turn: Turn, address: Address, instance: Instance) -> Instance | None:
    """How the instance ended before, if that was in this same item or pass."""
    if instance.earlier is None:
        return None
    frame = turn.frame(Address(turn.place(address).owner, address.indexes))
    return instance.earlier if frame.is_replay else None


def is_outdated(turn: Turn, address: Address, instance: Instance) -> bool:
    """Whether all that it did before is void, down to the items of a map."""
    redo = turn.run.redo
    return address in redo.tasks or (redo.downstream and instance.tally.is_stale)


def keeps(turn: Turn, address: Address, earlier: Instance) -> bool:
    return _stands(turn, earlier.state) and not _holds_a_chosen_task(turn, address)


def progress_to_take_up(turn: Turn, earlier: Instance | None) -> Progress | None:
    """None starts a map or loop over, as one must that ran out of passes."""
    if earlier is None:
        return None
    is_spent = earlier.state is TaskState.FAILED and not earlier.failed_inside
    return None if is_spent and not turn.run.redo.tasks else earlier.progress


def keeps_frame(turn: Turn, address: Address, frame: Frame) -> bool:
    return not frame.open and _stands(turn, frame.state) and not _holds_a_chosen_task(turn, address)


def _stands(turn: Turn, state: TaskState) -> bool:
    return state in _GOOD or bool(turn.run.redo.tasks)


def _holds_a_chosen_task(turn: Turn, address: Address) -> bool:
    return any(
        task.indexes[: len(address.indexes)] == address.indexes
        and any(place.owner == address.node for place in turn.graph.enclosing(task.node))
        for task in turn.run.redo.tasks
    )
