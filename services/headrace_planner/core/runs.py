"""A run's own life: it starts, may be stopped, and finishes after its tasks and callbacks."""

from datetime import timedelta

import msgspec
from msgspec.structs import replace

from headrace_events.messages import replies
from headrace_events.messages.operations import CancelByHand
from headrace_events.messages.public import Alert, RunStatus
from headrace_events.processor.step import SOON, Step
from headrace_model.address import ROOT, Address
from headrace_model.durations import describe_duration
from headrace_model.errors import BadValue
from headrace_model.states import RunState, TaskState
from headrace_planner.core import attempts, depends_on_past, run_watchers
from headrace_planner.core.inputs import Evaluator
from headrace_planner.core.run_context import RUN, Turn
from headrace_planner.core.state import ADMISSIONS, MERGED_EVENTS, Frame, Ruling, line_of
from headrace_planner.core.work_items import Admit, Enter, StopFrame, TimeOutRun, Warn


def move(turn: Turn, state: RunState, reason: str | None = None) -> None:
    turn.update_run(state=state)
    request = turn.run.request
    turn.step.emit(
        RunStatus(
            id=f"{turn.run_id}/{turn.run.generation}/{state}",
            time=turn.step.now,
            workflow=turn.workflow,
            run_id=turn.run_id,
            state=state,
            version=request.release.version,
            logical_time=request.logical_time,
            params=request.params,
            partition=request.partition,
            events=request.events.json,
            events_blob=request.events.blob,
            reason=reason,
            parent_run_id=request.parent.run_id if request.parent else None,
            repairs=turn.run.generation,
            backfill=request.backfill.id if request.backfill else None,
            triggers_others=turn.triggers_others,
        )
    )


def take_merged_events(turn: Turn) -> None:
    """As a run leaves the queue. Doing it at each merge would copy the list each time."""
    step, request = turn.step, turn.run.request
    if keys := [f"{turn.run_id}/{number}" for number in range(turn.run.merged)]:
        lists = step.unpack_all([request.events, *(step.require(MERGED_EVENTS, k) for k in keys)])
        events = [event for json in lists for event in msgspec.json.decode(json)]
        packed = step.pack(msgspec.json.encode(events))
        turn.update_run(request=replace(request, events=packed), merged=0)
        for key in keys:
            step.delete(MERGED_EVENTS, key)


def start(turn: Turn) -> None:
    _note_start(turn)
    move(turn, RunState.RUNNING)
    if timeout := turn.graph.workflow.timeout:
        turn.do_at(turn.step.now + timeout, TimeOutRun, RUN)
    if warn_after := turn.graph.workflow.warn_after:
        turn.do_at(turn.step.now + warn_after, Warn, RUN)
    turn.put_frame(
        RUN, Frame(len(turn.graph.scopes[ROOT].nodes), is_replay=turn.run.generation > 0)
    )
    turn.do(Enter, RUN)
    if not turn.graph.scopes[ROOT].nodes:
        on_tasks_done(turn, None)


def _note_start(turn: Turn) -> None:
    request, workflow = turn.run.request, turn.graph.workflow
    if workflow.late_defaults:
        params, evaluator = msgspec.json.decode(request.params), Evaluator(turn, RUN)
        for each in workflow.params:
            if each.name in workflow.late_defaults and params[each.name] == each.default:
                params[each.name] = evaluator.value(workflow.late_defaults[each.name])
        request = replace(request, params=msgspec.json.encode(params).decode())
    turn.update_run(request=request, started_at=turn.run.started_at or turn.step.now)


def warn(turn: Turn, address: Address) -> None:
    of_run = address == RUN
    patience = (turn.graph.workflow if of_run else turn.place(address).node.policy).warn_after
    task = None if of_run else turn.graph.label(address)
    reason = (
        f"{task or 'The run'} is still going after {describe_duration(patience or timedelta())}."
    )
    id, node = f"{turn.key(address)}/{turn.run.generation}/slow", address.node or None
    turn.step.emit(
        Alert(id, turn.step.now, turn.workflow, "slow", reason, turn.run_id, (), task, node)
    )


def time_out(turn: Turn) -> None:
    timeout = turn.graph.workflow.timeout
    assert timeout
    reason = f"The run timed out after {describe_duration(timeout)}."
    stop(turn, Ruling(RunState.FAILED, reason, stops_tasks_as=TaskState.TIMED_OUT))


def on_cancel(turn: Turn, request: CancelByHand) -> None:
    """Raises BadValue, with the reason, to refuse."""
    if turn.run.state.ended:
        raise BadValue(f"Run {turn.run_id} has already ended as {turn.run.state}.")
    if turn.run.ruling is None:  # or else it is stopping already, and this changes nothing
        cancel(turn, f"Cancelled by {request.by}.")
        replies.audit(turn.step, request, "cancel", turn.run_id)
    replies.reply(turn.step, request)


def cancel(turn: Turn, reason: str) -> None:
    stop(turn, Ruling(RunState.CANCELLED, reason, stops_tasks_as=TaskState.CANCELLED))


def stop(turn: Turn, ruling: Ruling) -> None:
    if turn.run.state is RunState.QUEUED:
        take_merged_events(turn)
        finish(turn, ruling)
    elif turn.run.ruling is None:
        turn.update_run(ruling=ruling)
        turn.do(StopFrame, RUN)


def abandon(turn: Turn, reason: str) -> None:
    """Fail at once. Waiting for the tasks might be for ever, as an event of theirs was lost."""
    if turn.run.state.ended:
        return
    if turn.run.state is RunState.RUNNING:
        turn.do_at(SOON, StopFrame, RUN)
    finish(turn, Ruling(RunState.FAILED, reason, stops_tasks_as=TaskState.CANCELLED))


def on_tasks_done(turn: Turn, failure: str | None) -> None:
    if turn.run.state.ended:
        return
    ruling = turn.run.ruling or Ruling(RunState.FAILED if failure else RunState.SUCCESS, failure)
    turn.update_run(ruling=ruling, tasks_done=True)
    if ruling.state is not RunState.CANCELLED:
        succeeded = ruling.state is RunState.SUCCESS
        attempts.call_back(turn, RUN, "on_success" if succeeded else "on_failure", ruling.reason)
    finish_if_done(turn)


def finish_if_done(turn: Turn) -> None:
    run = turn.run
    if run.tasks_done and run.ruling and not run.callbacks and not run.state.ended:
        finish(turn, run.ruling)


def finish(turn: Turn, ruling: Ruling) -> None:
    step, request = turn.step, turn.run.request
    turn.update_run(ruling=ruling, ended_at=step.now)
    move(turn, ruling.state, ruling.reason)
    turn.call_off(TimeOutRun, RUN)
    turn.call_off(Warn, RUN)
    if request.parent:
        run_watchers.answer_for_run(step, request.parent, turn.run)
    run_watchers.notify(step, turn.run)
    depends_on_past.wake_followers(turn.step, turn.run_id)
    line = line_of(request)
    admission = step.get(ADMISSIONS, line)
    if admission and turn.run_id in admission.active:
        active = tuple(run_id for run_id in admission.active if run_id != turn.run_id)
        step.put(ADMISSIONS, line, replace(admission, active=active))
        if admission.head < admission.tail:
            admit_soon(step, line)


def admit_soon(step: Step, line: str) -> None:
    step.set_timer(f"admit/{line}", SOON, Admit(line))
