"""Starts a run, stops it, and finishes it once its tasks and callbacks have ended."""

from datetime import timedelta

import msgspec
from msgspec.structs import replace

from headrace_events.messages.operations import CancelByHand
from headrace_events.messages.public import Alert, RunStatus
from headrace_events.processor.step import SOON
from headrace_model.address import ROOT, Address
from headrace_model.durations import describe_duration
from headrace_model.errors import BadValue
from headrace_model.states import RunState, TaskState
from headrace_model.triggers import Continuous
from headrace_planner.core import (
    attempts,
    databricks,
    depends_on_past,
    key_queues,
    overlap,
    period_order,
    run_deadlines,
    run_events,
    run_watchers,
    slots,
    superseded_runs,
)
from headrace_planner.core.inputs import Evaluator
from headrace_planner.core.run_context import RUN, RunContext
from headrace_planner.core.state import MERGED_EVENTS, Frame, RunOutcome
from headrace_planner.core.work_items import EnterFrame, StopFrame, TimeOutRun, WarnSlow


def set_state(ctx: RunContext, state: RunState, reason: str | None = None) -> None:
    ctx.update_run(state=state)
    request = ctx.run.request
    if ctx.run.merged_into and not _is_id_awaited(ctx):
        return  # history shows its events in the run that took them
    ctx.step.emit(
        RunStatus(
            id=f"{ctx.run_id}/{ctx.run.generation}/{state}",
            time=ctx.step.now,
            workflow=ctx.workflow,
            run_id=ctx.run_id,
            state=state,
            version=request.release.version,
            logical_time=request.logical_time,
            params=request.params,
            partition=request.partition,
            timezone=request.timezone,
            period=request.period,
            dated_by=request.dated_by,
            events=request.events.json,
            events_blob=request.events.blob,
            reason=reason,
            parent_run_id=request.parent.run_id if request.parent else None,
            repairs=ctx.run.generation,
            backfill=request.backfill.id if request.backfill else None,
            triggers_others=ctx.triggers_others,
            key=request.key,
        )
    )


def _is_id_awaited(ctx: RunContext) -> bool:
    """A person is given the id of a run that they start, and `Continuous` waits for its run."""
    return not ctx.run.request.is_triggered or Continuous() in ctx.graph.workflow.trigger.sources


def take_merged_events(ctx: RunContext) -> None:
    """Add coalesced requests' events as a run leaves the queue, so the list is copied once."""
    step, request = ctx.step, ctx.run.request
    if keys := [f"{ctx.run_id}/{number}" for number in range(ctx.run.merged)]:
        lists = step.unpack_all([request.events, *(step.require(MERGED_EVENTS, k) for k in keys)])
        events = [event for json in lists for event in msgspec.json.decode(json)]
        packed = step.pack(msgspec.json.encode(events))
        ctx.update_run(request=replace(request, events=packed), merged=0)
        for key in keys:
            step.delete(MERGED_EVENTS, key)


def start(ctx: RunContext) -> None:
    if ctx.graph.workflow.late_defaults:
        ctx.update_run(request=databricks.with_late_defaults(ctx, Evaluator(ctx, RUN).value))
    ctx.update_run(started_at=ctx.run.started_at or ctx.step.now)
    set_state(ctx, RunState.RUNNING)
    if not ctx.run.repair_plan.reuses_results:
        ctx.update_run(started_over_at=ctx.step.now)
    elif ctx.run.generation and (
        why := superseded_runs.why_superseded(ctx, ctx.run.request.params)
    ):  # the later run succeeded while this repair was queued
        finish(ctx, RunOutcome(RunState.CANCELLED, why))
        return
    if timeout := ctx.graph.workflow.timeout:
        ctx.set_timer(ctx.step.now + timeout, TimeOutRun, RUN)
    if warn_after := ctx.graph.workflow.warn_after:
        ctx.set_timer(ctx.step.now + warn_after, WarnSlow, RUN)
    run_deadlines.arm(ctx)
    ctx.put_frame(RUN, Frame(len(ctx.graph.scopes[ROOT].nodes), is_replay=ctx.run.generation > 0))
    ctx.enqueue(EnterFrame, RUN)
    if not ctx.graph.scopes[ROOT].nodes:
        on_tasks_done(ctx, None)


def warn(ctx: RunContext, address: Address) -> None:
    of_run = address == RUN
    limit = (ctx.graph.workflow if of_run else ctx.node(address).policy).warn_after
    task = None if of_run else ctx.graph.label(address)
    reason = f"{task or 'The run'} is still going after {describe_duration(limit or timedelta())}."
    id, node = f"{ctx.key(address)}/{ctx.run.generation}/slow", address.node or None
    ctx.step.emit(Alert(id, ctx.step.now, ctx.workflow, "slow", reason, ctx.run_id, (), task, node))


def time_out(ctx: RunContext) -> None:
    timeout = ctx.graph.workflow.timeout
    assert timeout
    reason = f"The run timed out after {describe_duration(timeout)}."
    stop(ctx, RunOutcome(RunState.FAILED, reason, stops_tasks_as=TaskState.TIMED_OUT))


def on_cancel(ctx: RunContext, request: CancelByHand) -> None:
    """Raises BadValue, with the reason, to refuse."""
    if ctx.run.state.ended:
        raise BadValue(f"Run {ctx.run_id} has already ended as {ctx.run.state}.")
    if ctx.run.outcome is None:  # or else it is stopping already, and this changes nothing
        cancel(ctx, f"Cancelled by {request.by}.")
        ctx.step.audit(request, "cancel", ctx.run_id)
    ctx.step.reply(request)


def cancel(ctx: RunContext, reason: str) -> None:
    stop(ctx, RunOutcome(RunState.CANCELLED, reason, stops_tasks_as=TaskState.CANCELLED))


def stop(ctx: RunContext, outcome: RunOutcome) -> None:
    if ctx.run.state is RunState.QUEUED:
        take_merged_events(ctx)
        finish(ctx, outcome)
    elif ctx.run.outcome is None:
        ctx.update_run(outcome=outcome)
        ctx.enqueue(StopFrame, RUN)


def abandon(ctx: RunContext, reason: str) -> None:
    """Fail at once. An event of the run was lost, so its tasks might never end."""
    if ctx.run.state.ended:
        return
    if ctx.run.state is RunState.RUNNING:
        ctx.set_timer(SOON, StopFrame, RUN)
    take_merged_events(ctx)
    finish(ctx, RunOutcome(RunState.FAILED, reason, stops_tasks_as=TaskState.CANCELLED))


def on_tasks_done(ctx: RunContext, failure: str | None) -> None:
    if ctx.run.state.ended:
        return
    state = RunState.FAILED if failure else RunState.SUCCESS
    outcome = ctx.run.outcome or RunOutcome(state, failure)
    ctx.update_run(outcome=outcome, tasks_done=True)
    run_deadlines.close(ctx, has_failed=outcome.state is RunState.FAILED)
    if outcome.state is not RunState.CANCELLED:
        succeeded = outcome.state is RunState.SUCCESS
        attempts.run_callback(ctx, RUN, "on_success" if succeeded else "on_failure", outcome.reason)
    finish_if_done(ctx)


def finish_if_done(ctx: RunContext) -> None:
    run = ctx.run
    if run.tasks_done and run.outcome and not run.callbacks and not run.state.ended:
        finish(ctx, run.outcome)


def finish(ctx: RunContext, outcome: RunOutcome) -> None:
    step, request = ctx.step, ctx.run.request
    ctx.update_run(outcome=outcome, ended_at=step.now)
    set_state(ctx, outcome.state, outcome.reason)
    ctx.cancel_timer(TimeOutRun, RUN)
    ctx.cancel_timer(WarnSlow, RUN)
    run_deadlines.close(ctx, has_failed=False)
    run_events.stop_listening(ctx)
    if request.parent:
        run_watchers.answer_for_run(step, request.parent, ctx.run)
    run_watchers.notify(step, ctx.run)
    depends_on_past.wake_dependents(ctx.step, ctx.run_id)
    if key_queues.leave(step, ctx.run):
        overlap.forget_queued(step, request)
    period_order.on_run_end(ctx)
    superseded_runs.on_run_end(ctx)
    slots.give_back(step, ctx.run)
    ctx.caches.shared.take(request)
