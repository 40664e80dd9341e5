"""Checks a run request, and then starts, queues, merges or skips it. Each one is recorded."""

from itertools import chain

import msgspec
from msgspec.structs import replace

from headrace_events.messages.operations import Action, CancelBackfill
from headrace_events.messages.runs import CancelRun, RunRequest
from headrace_events.processor.step import Step
from headrace_model import limits
from headrace_model.errors import BadValue
from headrace_model.names import derive_id
from headrace_model.params import resolve_params
from headrace_model.spec import Overlap
from headrace_model.states import RunState, TaskState
from headrace_planner.core import depends_on_past, run_watchers, runs
from headrace_planner.core.run_context import RunContext
from headrace_planner.core.state import (
    ADMISSIONS,
    COALESCING,
    MERGED_EVENTS,
    QUEUED,
    RUN_AT,
    RUNS,
    Admission,
    Run,
    RunOutcome,
    run_queue_of,
    time_key,
)

_MAX_MERGED_TICKS = 1000  # for one coalesced run


def on_request(ctx: RunContext) -> None:
    step = ctx.step
    _audit(step, ctx.run.request)
    admission = _admission(ctx)
    overlaps = len(admission.active) >= admission.limit and not ctx.run.request.backfill
    refusal = _validate(ctx) or (_overlap(ctx, admission) if overlaps else None)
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
    is_left_waiting = ctx.run.state is RunState.QUEUED and not request.backfill
    if is_left_waiting and _overlap_rule(ctx) in ("coalesce", "replace"):
        step.put(COALESCING, _coalescing_key(request), ctx.run_id)


def _audit(step: Step, request: RunRequest) -> None:
    if by_hand := request.by_hand:
        id, workflow = request.run_id, request.workflow
        verb, subject = ("backfill", request.backfill.id) if request.backfill else ("start", id)
        step.emit(Action(id, step.now, by_hand.by, verb, subject, workflow, by_hand.detail))


def start_or_queue(ctx: RunContext) -> None:
    step, run_queue, admission = ctx.step, run_queue_of(ctx.run.request), _admission(ctx)
    has_room = len(admission.active) < admission.limit
    if has_room and admission.head == admission.tail:
        runs.set_state(ctx, RunState.QUEUED)
        _activate(ctx, admission)
        return
    limit = "max_concurrent_runs" if run_queue == ctx.workflow else "Its backfill's concurrency"
    runs.set_state(ctx, RunState.QUEUED, f"{limit} is {admission.limit}.")
    step.put(QUEUED, f"{run_queue}/{admission.tail}", ctx.run_id)
    step.put(ADMISSIONS, run_queue, replace(admission, tail=admission.tail + 1))
    if has_room:
        runs.admit_soon(step, run_queue)


def _admission(ctx: RunContext) -> Admission:
    """The state of the run's queue, with this request's limit, so that the newest limit holds."""
    request = ctx.run.request
    own_limit = request.backfill.concurrency if request.backfill else None
    admission = ctx.step.get(ADMISSIONS, run_queue_of(request)) or Admission()
    return replace(admission, limit=own_limit or ctx.graph.workflow.max_concurrent_runs)


def _validate(ctx: RunContext) -> RunOutcome | None:
    request = ctx.run.request
    try:
        params = resolve_params(ctx.graph.workflow.params, msgspec.json.decode(request.params))
    except BadValue as problem:
        return RunOutcome(RunState.FAILED, str(problem))
    ctx.update_run(request=replace(request, params=params))
    if request.workflow in request.waiting_workflows:
        chain = " -> ".join((*request.waiting_workflows, request.workflow))
        return RunOutcome(RunState.FAILED, f"A workflow cannot wait for itself: {chain}.")
    return RunOutcome(RunState.SKIPPED, request.skip_because) if request.skip_because else None


def _overlap_rule(ctx: RunContext) -> Overlap:
    workflow = ctx.graph.workflow
    is_exempt = workflow.queues_manual_runs and not ctx.run.request.has_events  # Airflow only
    return "queue" if is_exempt else workflow.overlap


def _overlap(ctx: RunContext, admission: Admission) -> RunOutcome | None:
    """What becomes of a request that finds the workflow at its limit. None queues it."""
    step, request, overlap = ctx.step, ctx.run.request, _overlap_rule(ctx)
    if not admission.limit:
        return RunOutcome(RunState.SKIPPED, "max_concurrent_runs is 0.")
    if overlap == "skip":
        reason = f"Run {admission.active[0]} was active (overlap='skip')."
        return RunOutcome(RunState.SKIPPED, reason)
    alike = step.get(COALESCING, _coalescing_key(request))
    waiting = step.get(RUNS, alike) if alike else None
    if waiting and (waiting.state is not RunState.QUEUED or waiting.is_replaced):
        waiting = None
    if overlap == "replace" and (stale := waiting or _to_replace(step, ctx.workflow, admission)):
        step.put(RUNS, stale.request.run_id, replace(stale, is_replaced=True))
        step.emit(CancelRun(ctx.workflow, stale.request.run_id, f"Replaced by run {ctx.run_id}."))
    elif overlap == "coalesce" and waiting and _merge(ctx, waiting):
        ctx.update_run(merged_into=alike)
        return RunOutcome(RunState.SKIPPED, f"Merged into run {alike} (overlap='coalesce').")
    return None


def _to_replace(step: Step, workflow: str, admission: Admission) -> Run | None:
    """The oldest active run that is not being stopped, or else the oldest such queued one."""
    newest = range(max(admission.head, admission.tail - admission.limit), admission.tail)
    queued = (step.require(QUEUED, f"{workflow}/{number}") for number in newest)
    candidates = (step.get(RUNS, run_id) for run_id in chain(admission.active, queued))
    return next((run for run in candidates if run and not (run.outcome or run.is_replaced)), None)


def _coalescing_key(request: RunRequest) -> str:
    """Requests merge only if one run can serve both. A child run is never merged."""
    parent = request.run_id if request.parent else None
    return f"{request.workflow}/{derive_id(request.params, request.partition, parent)}"


def _merge(ctx: RunContext, waiting: Run) -> bool:
    step, request, run_id = ctx.step, ctx.run.request, waiting.request.run_id
    size = waiting.merged_bytes + request.events.size
    if (
        size + waiting.request.events.size > limits.VALUE_BYTES
        or len(waiting.merged_ticks) >= _MAX_MERGED_TICKS
    ):
        return False
    step.put(MERGED_EVENTS, f"{run_id}/{waiting.merged}", request.events)
    waiting = replace(waiting, merged=waiting.merged + 1, merged_bytes=size)
    if ctx.graph.workflow.trigger.clocks and request.logical_time > waiting.request.logical_time:
        later = replace(waiting.request, logical_time=request.logical_time)
        merged_ticks = (*waiting.merged_ticks, waiting.request.logical_time)
        waiting = replace(waiting, request=later, merged_ticks=merged_ticks)
        step.put(RUN_AT, waiting.time_keys[-1], run_id)
        depends_on_past.index_run(ctx)
    step.put(RUNS, run_id, waiting)
    return True


def next_in_queue(step: Step, run_queue: str) -> Run | None:
    """Take the first run off the queue if there is room. It may no longer be queued."""
    admission = step.require(ADMISSIONS, run_queue)
    is_full = len(admission.active) >= admission.limit and not admission.cancelled_because
    if admission.head == admission.tail or is_full:
        if admission.head == admission.tail and admission.cancelled_because:
            step.put(ADMISSIONS, run_queue, replace(admission, cancelled_because=None))
        return None
    key = f"{run_queue}/{admission.head}"
    run = step.get(RUNS, step.require(QUEUED, key))
    step.delete(QUEUED, key)
    step.put(ADMISSIONS, run_queue, replace(admission, head=admission.head + 1))
    runs.admit_soon(step, run_queue)
    return run


def admit(ctx: RunContext) -> None:
    """Start a queued run, whether or not there is room."""
    step, request = ctx.step, ctx.run.request
    if step.get(COALESCING, _coalescing_key(request)) == ctx.run_id:
        step.delete(COALESCING, _coalescing_key(request))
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
