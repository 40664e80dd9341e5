"""Checks a run request, and then starts, queues, merges or skips it. Each one is recorded."""

import msgspec
from msgspec.structs import replace

from headrace_events.messages.operations import Action
from headrace_events.messages.runs import PauseChanged, RunRequest
from headrace_events.processor.step import Step
from headrace_model.errors import BadValue
from headrace_model.params import resolve_params
from headrace_model.states import RunState, TaskState
from headrace_planner.core import (
    backfills,
    depends_on_past,
    kept_events,
    key_queues,
    overlap,
    period_order,
    resumed_code,
    run_deadlines,
    run_events,
    run_index,
    run_watchers,
    runs,
    slots,
)
from headrace_planner.core.held_places import after_looking, holds_triggered_runs, places_to_look_at
from headrace_planner.core.run_context import RunContext, admit_soon
from headrace_planner.core.state import (
    ADMISSIONS,
    QUEUED,
    RUNS,
    Admission,
    Run,
    RunOutcome,
    run_queue_of,
)


def on_request(ctx: RunContext) -> None:
    step = ctx.step
    _audit(step, ctx.run.request)
    admission = _admission(ctx)
    refusal = _validate(ctx) or _listen(ctx) or overlap.apply(ctx, admission)
    request = ctx.run.request
    displaced = run_index.add(step, request, displaces=not refusal)
    if refusal:
        runs.finish(ctx, refusal)
        return
    run_deadlines.on_request(ctx)
    if displaced:
        depends_on_past.wake_dependents(step, displaced)
    depends_on_past.index_run(ctx)
    period_order.replace_older(ctx)
    if request.parent and not request.parent_waits:
        run_watchers.answer(step, request.parent, TaskState.SUCCESS, "started", ctx.run_id)
    start_or_queue(ctx)
    if ctx.run.state is RunState.QUEUED:
        overlap.remember_queued(ctx, admission)
        resumed_code.on_queued(ctx)


def _audit(step: Step, request: RunRequest) -> None:
    if by_hand := request.by_hand:
        id, workflow = request.run_id, request.workflow
        verb, subject = ("backfill", request.backfill.id) if request.backfill else ("start", id)
        step.emit(Action(id, step.now, by_hand.by, verb, subject, workflow, by_hand.detail))


def start_or_queue(ctx: RunContext) -> None:
    step, run_queue, admission = ctx.step, run_queue_of(ctx.run.request), _admission(ctx)
    key_queue = key_queues.name_of(ctx.run.request, ctx.graph.workflow)
    reason = _reason_to_queue(ctx, admission, key_queue)
    runs.set_state(ctx, RunState.QUEUED, reason)
    if reason is None:
        _activate(ctx, admission)
    elif key_queue:
        key_queues.join(ctx, key_queue, admission)
    else:
        step.put(QUEUED, f"{run_queue}/{admission.tail}", ctx.run_id)
        if ctx.run.generation:
            ctx.update_run(repair_place=admission.tail)
        tail = admission.tail + 1
        ahead_until = tail if admission.lets_pass(ctx.run) else admission.ahead_until
        step.put(ADMISSIONS, run_queue, replace(admission, tail=tail, ahead_until=ahead_until))
    if reason and admission.has_room and (admission.head < admission.tail or not key_queue):
        admit_soon(step, run_queue)


def _reason_to_queue(ctx: RunContext, admission: Admission, key_queue: str | None) -> str | None:
    if admission.holds(ctx.run):
        return "The workflow was paused."
    if key_queue:
        queue = key_queues.state_of(ctx, key_queue)
        if not queue.has_room or queue.queued:
            if key_queues.is_by_period(ctx.run.request, ctx.graph.workflow):
                return f"An earlier run for {ctx.run.request.partition} has not ended."
            return f"max_runs_per_key is {queue.limit}."
    if admission.limit is None or (admission.has_room and admission.head == admission.tail):
        return None
    is_backfill = run_queue_of(ctx.run.request) != ctx.workflow
    limit = "Its backfill's concurrency" if is_backfill else "max_concurrent_runs"
    return f"{limit} is {admission.limit}."


def _admission(ctx: RunContext) -> Admission:
    """The state of the run's queue, with this request's limit, so that the newest limit holds."""
    request = ctx.run.request
    own_limit = request.backfill.concurrency if request.backfill else None
    limit = ctx.graph.workflow.max_concurrent_runs
    if request.backfill and request.backfill.is_dependant and own_limit:
        # The concurrency was chosen for another workflow. One at a time keeps a key's order.
        own_limit = min(own_limit, limit or own_limit) if request.key is None else 1
    admission = slots.admission_of(ctx.step, run_queue_of(request))
    return replace(admission, limit=own_limit or limit)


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
    if request.skip_because:
        return RunOutcome(RunState.SKIPPED, request.skip_because)
    is_asked_for = request.backfill and not request.backfill.is_dependant
    if ctx.graph.workflow.max_concurrent_runs == 0 and not is_asked_for:
        return RunOutcome(RunState.SKIPPED, "max_concurrent_runs is 0.")
    if not period_order.is_in_turn(request) and (reason := period_order.why_outdated(ctx)):
        return RunOutcome(RunState.SKIPPED, reason)
    if reason := backfills.reason_to_cancel(ctx.step, request):
        return RunOutcome(RunState.CANCELLED, reason)
    return None


def _listen(ctx: RunContext) -> RunOutcome | None:
    """The event that cancels a run may have been read before the one that starts it."""
    run_events.start_listening(ctx)
    reason = run_events.reason_to_cancel(ctx)
    return RunOutcome(RunState.CANCELLED, reason) if reason else None


def on_pause_changed(step: Step, change: PauseChanged) -> None:
    if not change.paused:
        kept_events.on_resume(step, change.workflow)
        resumed_code.on_resume(step, change)
    admission = slots.admission_of(step, change.workflow)
    pauses = admission.pauses + change.paused
    admission = replace(admission, is_paused=change.paused, pauses=pauses, held_until=0)
    step.put(ADMISSIONS, change.workflow, admission)
    admit_soon(step, change.workflow)


def next_in_queue(step: Step, run_queue: str) -> Run | None:
    """Take the first run that is not held off the queue, if there is room. It may have ended."""
    admission = slots.admission_of(step, run_queue)
    head, first = admission.head, max(admission.head, admission.held_until)
    if first == admission.tail or not (admission.has_room or admission.cancelled_because):
        if first == admission.tail and admission.cancelled_because:
            step.put(ADMISSIONS, run_queue, replace(admission, cancelled_because=None))
        backfills.end_if_done(step, run_queue)
        return None
    entry = None
    for number in places_to_look_at(first, admission, admission.is_paused):
        found = step.get(QUEUED, f"{run_queue}/{number}")
        if found and _is_held(step, found, admission):
            continue  # it keeps its place
        step.delete(QUEUED, f"{run_queue}/{number}")
        if number == head:
            head += 1
        if found and not _has_moved(step, found, number):
            entry = found
            break
    admission = after_looking(admission, head, number + 1, admission.is_paused)
    step.put(ADMISSIONS, run_queue, admission)
    admit_soon(step, run_queue)
    if entry and key_queues.is_name(entry):
        return key_queues.take_turn(step, run_queue, entry)
    return step.get(RUNS, entry) if entry else None


def _has_moved(step: Step, entry: str, number: int) -> bool:
    """A run that is cancelled in the queue leaves its entry, and its repair gets a later one."""
    run = None if key_queues.is_name(entry) else step.get(RUNS, entry)
    return bool(run and run.repair_place not in (None, number))


def _is_held(step: Step, entry: str, admission: Admission) -> bool:
    if key_queues.is_name(entry):
        return admission.is_paused and key_queues.is_held(step, entry, admission)
    run = step.get(RUNS, entry) if holds_triggered_runs(admission, admission.is_paused) else None
    return bool(run and run.is_queued_by_trigger)


def admit(ctx: RunContext) -> None:
    """Start a queued run, whether or not there is room."""
    step, request = ctx.step, ctx.run.request
    overlap.forget_queued(step, request)
    key_queues.leave(step, ctx.run)
    if ctx.run.state is not RunState.QUEUED:
        return
    runs.take_merged_events(ctx)
    admission = slots.admission_of(step, run_queue_of(request))
    if reason := admission.cancelled_because or run_events.reason_to_cancel(ctx):
        runs.cancel(ctx, reason)
    elif reason := resumed_code.adopt(ctx):
        runs.finish(ctx, RunOutcome(RunState.FAILED, reason))
    else:
        _activate(ctx, admission)


def _activate(ctx: RunContext, admission: Admission) -> None:
    slots.take(ctx, admission)
    runs.start(ctx)
