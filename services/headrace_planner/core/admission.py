"""Checks a run request, and then starts, queues, merges or skips it. Each one is recorded."""

import msgspec
from msgspec.structs import replace

from headrace_events.messages.operations import Action, CancelBackfill
from headrace_events.messages.runs import CancelRun, PauseChanged, RunRequest
from headrace_events.processor.step import Step
from headrace_model.errors import BadValue
from headrace_model.params import resolve_params
from headrace_model.states import RunState, TaskState
from headrace_planner.core import (
    depends_on_past,
    kept_events,
    overlap,
    run_events,
    run_watchers,
    runs,
)
from headrace_planner.core.run_context import RunContext
from headrace_planner.core.state import (
    ADMISSIONS,
    QUEUED,
    RUN_AT,
    RUNS,
    Admission,
    Run,
    RunOutcome,
    run_queue_of,
    time_key,
)

_PASSED_PER_STEP = 200  # gaps in a queue, and runs that a pause holds


def on_request(ctx: RunContext) -> None:
    step = ctx.step
    _audit(step, ctx.run.request)
    admission = _admission(ctx)
    refusal = _validate(ctx, admission) or _listen(ctx) or overlap.apply(ctx, admission)
    request = ctx.run.request
    at = time_key(ctx.workflow, request.logical_time)
    displaced = step.get(RUN_AT, at)
    if not refusal or not displaced:
        step.put(RUN_AT, at, ctx.run_id)
    if refusal:
        runs.finish(ctx, refusal)
        return
    if displaced:
        depends_on_past.wake_dependents(step, displaced)
    depends_on_past.index_run(ctx)
    if request.parent and not request.parent_waits:
        run_watchers.answer(step, request.parent, TaskState.SUCCESS, "started", ctx.run_id)
    start_or_queue(ctx)
    if ctx.run.state is RunState.QUEUED:
        overlap.remember_queued(ctx, admission)


def _audit(step: Step, request: RunRequest) -> None:
    if by_hand := request.by_hand:
        id, workflow = request.run_id, request.workflow
        verb, subject = ("backfill", request.backfill.id) if request.backfill else ("start", id)
        step.emit(Action(id, step.now, by_hand.by, verb, subject, workflow, by_hand.detail))


def start_or_queue(ctx: RunContext) -> None:
    step, run_queue, admission = ctx.step, run_queue_of(ctx.run.request), _admission(ctx)
    has_room, is_held = len(admission.active) < admission.limit, admission.holds(ctx.run)
    if has_room and admission.head == admission.tail and not is_held:
        runs.set_state(ctx, RunState.QUEUED)
        _activate(ctx, admission)
        return
    limit = "max_concurrent_runs" if run_queue == ctx.workflow else "Its backfill's concurrency"
    reason = "The workflow was paused." if is_held else f"{limit} is {admission.limit}."
    runs.set_state(ctx, RunState.QUEUED, reason)
    step.put(QUEUED, f"{run_queue}/{admission.tail}", ctx.run_id)
    step.put(ADMISSIONS, run_queue, replace(admission, tail=admission.tail + 1))
    if has_room:
        runs.admit_soon(step, run_queue)


def _admission(ctx: RunContext) -> Admission:
    """The state of the run's queue, with this request's limit, so that the newest limit holds."""
    request = ctx.run.request
    own_limit = request.backfill.concurrency if request.backfill else None
    admission = ctx.step.get(ADMISSIONS, run_queue_of(request)) or Admission()
    limit = own_limit or ctx.graph.workflow.max_concurrent_runs
    return replace(admission, limit=1 if limit is None else limit)


def _validate(ctx: RunContext, admission: Admission) -> RunOutcome | None:
    request = ctx.run.request
    try:
        params = resolve_params(ctx.graph.workflow.params, msgspec.json.decode(request.params))
    except BadValue as problem:
        return RunOutcome(RunState.FAILED, str(problem))
    ctx.update_run(request=replace(request, params=params))
    if request.workflow in request.waiting_workflows:
        chain = " -> ".join((*request.waiting_workflows, request.workflow))
        return RunOutcome(RunState.FAILED, f"A workflow cannot wait for itself: {chain}.")
    if request.skip_because:
        return RunOutcome(RunState.SKIPPED, request.skip_because)
    if not admission.limit and not request.backfill:
        return RunOutcome(RunState.SKIPPED, "max_concurrent_runs is 0.")
    return None


def _listen(ctx: RunContext) -> RunOutcome | None:
    """The event that cancels a run may have been read before the one that starts it."""
    run_events.start_listening(ctx)
    reason = run_events.reason_to_cancel(ctx)
    return RunOutcome(RunState.CANCELLED, reason) if reason else None


def on_pause_changed(step: Step, change: PauseChanged) -> None:
    if not change.paused:
        kept_events.on_resume(step, change.workflow)
    admission = step.get(ADMISSIONS, change.workflow) or Admission()
    step.put(ADMISSIONS, change.workflow, replace(admission, is_paused=change.paused, held_until=0))
    runs.admit_soon(step, change.workflow)


def next_in_queue(step: Step, run_queue: str) -> Run | None:
    """Take the first run that is not held off the queue, if there is room. It may have ended."""
    admission = step.require(ADMISSIONS, run_queue)
    head, first = admission.head, max(admission.head, admission.held_until)
    is_full = len(admission.active) >= admission.limit and not admission.cancelled_because
    if first == admission.tail or is_full:
        if first == admission.tail and admission.cancelled_because:
            step.put(ADMISSIONS, run_queue, replace(admission, cancelled_because=None))
        return None
    taken = None
    for number in range(first, min(admission.tail, first + _PASSED_PER_STEP)):
        run = queued_run(step, run_queue, number)
        if run and admission.holds(run):
            continue  # it keeps its place
        step.delete(QUEUED, f"{run_queue}/{number}")
        if number == head:
            head += 1
        if taken := run:
            break
    held_until = number + 1 if admission.is_paused else 0
    step.put(ADMISSIONS, run_queue, replace(admission, head=head, held_until=held_until))
    runs.admit_soon(step, run_queue)
    return taken


def queued_run(step: Step, run_queue: str, number: int) -> Run | None:
    run_id = step.get(QUEUED, f"{run_queue}/{number}")
    return step.get(RUNS, run_id) if run_id else None


def admit(ctx: RunContext) -> None:
    """Start a queued run, whether or not there is room."""
    step, request = ctx.step, ctx.run.request
    overlap.forget_queued(step, request)
    if ctx.run.state is not RunState.QUEUED:
        return
    runs.take_merged_events(ctx)
    admission = step.require(ADMISSIONS, run_queue_of(request))
    if admission.cancelled_because:
        runs.cancel(ctx, admission.cancelled_because)
    else:
        _activate(ctx, admission)


def _activate(ctx: RunContext, admission: Admission) -> None:
    active = (*admission.active, ctx.run_id)
    ctx.step.put(ADMISSIONS, run_queue_of(ctx.run.request), replace(admission, active=active))
    runs.start(ctx)


def cancel_backfill(step: Step, cancel: CancelBackfill) -> None:
    run_queue, reason = f"{cancel.workflow}:{cancel.backfill}", f"Cancelled by {cancel.by}."
    admission = step.get(ADMISSIONS, run_queue)
    if not admission or not (admission.active or admission.head < admission.tail):
        step.refuse(cancel, f"Every run of the backfill {cancel.backfill} has ended.")
        return
    step.put(ADMISSIONS, run_queue, replace(admission, cancelled_because=reason))
    runs.admit_soon(step, run_queue)
    for run_id in admission.active:
        step.emit(CancelRun(cancel.workflow, run_id, reason))
    step.audit(cancel, "cancel", cancel.backfill)
    step.reply(cancel)
