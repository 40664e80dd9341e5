"""Counts the ended nodes of a frame, and closes it after the last."""

from msgspec.structs import replace

from headrace_model import joins
from headrace_model.address import Address
from headrace_model.errors import BadValue
from headrace_model.graph import Place
from headrace_model.joins import Ending
from headrace_model.spec import Loop
from headrace_model.states import TaskState
from headrace_planner.core import loops, maps, runs
from headrace_planner.core.inputs import Evaluator
from headrace_planner.core.run_context import RUN, Turn
from headrace_planner.core.state import Frame, Instance

_FAILURE_VERBS = {TaskState.FAILED: "failed", TaskState.TIMED_OUT: "timed out"}


def count_out(turn: Turn, address: Address, instance: Instance) -> None:
    place = turn.place(address)
    at = Address(place.owner, address.indexes)
    frame = turn.frame(at)
    if frame.failure is None and _fails_its_frame(turn, place, instance):
        detail = f": {instance.error:.1000}" if instance.error else "."
        verb = _FAILURE_VERBS.get(instance.state, "has not run")
        frame = replace(frame, failure=f"{turn.graph.label(address)} {verb}{detail}")
    if instance.state is TaskState.CANCELLED:
        frame = replace(frame, state=TaskState.CANCELLED)
    frame = replace(
        frame,
        open=frame.open - 1,
        attempts=max(frame.attempts, instance.attempts),
        has_changed=frame.has_changed or (frame.is_replay and not instance.is_kept),
    )
    turn.put_frame(at, frame)
    if frame.open:
        return
    if at == RUN:
        runs.on_tasks_done(turn, frame.failure)
        return
    frame = _closed(turn, at, frame)
    turn.put_frame(at, frame)
    owner = Address(at.node, at.indexes[:-1])
    if isinstance(body := turn.place(owner).node.body, Loop):
        loops.on_pass_end(turn, owner, body, at.indexes[-1], frame)
    else:
        maps.on_item_end(turn, owner, frame)


def _fails_its_frame(turn: Turn, place: Place, instance: Instance) -> bool:
    state = instance.state
    if instance.is_kept and state in (TaskState.UPSTREAM_FAILED, TaskState.CANCELLED):
        # Its cause may have been put right by a rerun that did not go on to it.
        return not turn.run.redo.had_succeeded
    if place.node.policy.allow_failure:
        return False
    if leaves := turn.graph.leaves:
        if place.depth:  # so that a repair does not keep the item
            return Ending.of(state) in joins.FAILURES
        inside = turn.graph.scopes.get(place.node.id)
        parts = [node.id for node in inside.nodes if node.id in leaves] if inside else []
        counts = bool(parts) or place.node.id in leaves
        return counts and not instance.endings_of(parts).isdisjoint(joins.FAILURES)
    if turn.graph.workflow.result_rule == "leaves":
        return place.is_leaf and Ending.of(state) in joins.FAILURES
    return state.is_failure


def _closed(turn: Turn, at: Address, frame: Frame) -> Frame:
    """The frame with its state and result. It is skipped if all that it would give was."""
    if frame.failure:
        return replace(frame, state=TaskState.FAILED)
    if frame.state is TaskState.CANCELLED:
        return frame
    graph = turn.graph
    states = {turn.instance(graph.seen_from(at, node)).state for node in graph.givers[at.node]}
    if states == {TaskState.SKIPPED}:
        return replace(frame, state=TaskState.SKIPPED)
    try:
        what = f"The result of {graph.label(at)}"
        result = Evaluator(turn, at).payload(graph.scopes[at.node].output, what)
    except BadValue as problem:
        return replace(frame, state=TaskState.FAILED, failure=str(problem))
    return replace(frame, state=TaskState.SUCCESS, result=result)
