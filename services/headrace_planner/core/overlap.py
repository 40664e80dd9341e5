"""`overlap`: skips or merges a request, or cancels an older run, among the runs of its group.

A group is the runs of one workflow that have the same key and the same partition.
"""

from collections.abc import Iterator
from itertools import chain

from msgspec.structs import replace

from headrace_events.messages.runs import CancelRun, RunRequest
from headrace_events.processor.step import Step
from headrace_model import limits
from headrace_model.names import derive_id
from headrace_model.spec import Overlap
from headrace_model.states import RunState
from headrace_planner.core import depends_on_past, key_queues, run_index, slots
from headrace_planner.core.held_places import holds_triggered_runs
from headrace_planner.core.run_context import RunContext
from headrace_planner.core.state import (
    COALESCING,
    MERGED_EVENTS,
    NEWEST_QUEUED,
    RUNS,
    Admission,
    KeyQueue,
    Run,
    RunOutcome,
    group_name,
    group_of,
    run_queue_of,
)

_MAX_MERGED_TICKS = 1000  # for one coalesced run


def apply(ctx: RunContext, admission: Admission) -> RunOutcome | None:
    """How a new request ends at once. None lets it start or queue."""
    step, rule = ctx.step, _rule(ctx)
    if rule == "queue":
        return None
    if rule == "coalesce":
        waiting = _waiting_alike(ctx, admission)
        if not (waiting and _merge(ctx, waiting)):
            return None
        ctx.update_run(merged_into=(run_id := waiting.request.run_id))
        return RunOutcome(RunState.SKIPPED, f"Merged into run {run_id} (overlap='coalesce').")
    if not _is_at_limit(ctx, admission):
        return None
    others = _others_in_group(ctx, admission)
    if rule == "skip" and (other := next(others, None)):
        state = "queued" if other.state is RunState.QUEUED else "active"
        reason = f"Run {other.request.run_id} was {state} (overlap='skip')."
        return RunOutcome(RunState.SKIPPED, reason)
    replaceable = (run for run in others if not (run.outcome or run.is_replaced))
    if rule == "replace" and (stale := _waiting_alike(ctx, admission) or next(replaceable, None)):
        step.put(RUNS, stale.request.run_id, replace(stale, is_replaced=True))
        step.emit(CancelRun(ctx.workflow, stale.request.run_id, f"Replaced by run {ctx.run_id}."))
    return None


def remember_queued(ctx: RunContext, admission: Admission) -> None:
    """Index a queued run, so that later requests find it without reading the whole queue."""
    step, request, rule = ctx.step, ctx.run.request, _rule(ctx)
    if rule in ("coalesce", "replace"):
        step.put(COALESCING, _coalescing_key(request), ctx.run_id)
    if rule in ("skip", "replace"):
        kept = [run.request.run_id for run in _newest_queued(step, request) if not run.is_replaced]
        limit = _limiting_queue(ctx, admission).limit or 1
        step.put(NEWEST_QUEUED, group_name(request), (*kept, ctx.run_id)[-limit:])


def forget_queued(step: Step, request: RunRequest) -> None:
    if step.get(COALESCING, key := _coalescing_key(request)) == request.run_id:
        step.delete(COALESCING, key)
    if request.run_id in (newest := step.get(NEWEST_QUEUED, key := group_name(request)) or ()):
        if others := tuple(run_id for run_id in newest if run_id != request.run_id):
            step.put(NEWEST_QUEUED, key, others)
        else:
            step.delete(NEWEST_QUEUED, key)


def _rule(ctx: RunContext) -> Overlap:
    workflow, request = ctx.graph.workflow, ctx.run.request
    is_exempt = workflow.queues_manual_runs and not request.has_events  # Airflow only
    return "queue" if is_exempt or request.backfill else workflow.overlap


def _is_at_limit(ctx: RunContext, admission: Admission) -> bool:
    """Queued runs count, as a slot that has just come free is theirs, unless a pause holds them."""
    queue = _limiting_queue(ctx, admission)
    ahead = 0 if admission.lets_pass(ctx.run) else queue.queued
    return queue.limit is not None and queue.running + ahead >= queue.limit


def _limiting_queue(ctx: RunContext, admission: Admission) -> Admission | KeyQueue:
    name = key_queues.name_of(ctx.run.request, ctx.graph.workflow)
    return key_queues.state_of(ctx, name) if name else admission


def _others_in_group(ctx: RunContext, admission: Admission) -> Iterator[Run]:
    """Its active runs and then its newest queued ones, oldest first."""
    step, request = ctx.step, ctx.run.request
    holders = slots.holders(step, run_queue_of(request), group_of(request))
    runs = chain((step.require(RUNS, run_id) for run_id in holders), _newest_queued(step, request))
    return (run for run in runs if _may_overlap(ctx, admission, run))


def _newest_queued(step: Step, request: RunRequest) -> list[Run]:
    runs = (step.get(RUNS, run_id) for run_id in step.get(NEWEST_QUEUED, group_name(request)) or ())
    return [run for run in runs if run and run.state is RunState.QUEUED]


def _waiting_alike(ctx: RunContext, admission: Admission) -> Run | None:
    """The queued run that could serve this request too."""
    run_id = ctx.step.get(COALESCING, _coalescing_key(ctx.run.request))
    run = ctx.step.get(RUNS, run_id) if run_id else None
    if not run or run.state is not RunState.QUEUED or run.is_replaced:
        return None
    is_alike = run.request.params == ctx.run.request.params
    return run if is_alike and _may_overlap(ctx, admission, run) else None


def _may_overlap(ctx: RunContext, admission: Admission, other: Run) -> bool:
    """A run that a pause holds must neither stop nor absorb one that goes on."""
    if group_of(ctx.run.request) != group_of(other.request):
        return False
    is_holding = holds_triggered_runs(_limiting_queue(ctx, admission), admission.is_paused)
    return not is_holding or ctx.run.is_queued_by_trigger == other.is_queued_by_trigger


def _coalescing_key(request: RunRequest) -> str:
    """Requests merge only if one run can serve both. A child run is never merged.

    With a key, only the newest queued run is found, so that no event overtakes one of its key
    that has other parameters.
    """
    parent = request.run_id if request.parent else None
    parts = (request.params, request.partition) if request.key is None else (group_of(request),)
    return f"{request.workflow}/{derive_id(*parts, parent)}"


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
    if waiting.last_event_at and ctx.run.last_event_at:
        waiting = replace(waiting, last_event_at=max(waiting.last_event_at, ctx.run.last_event_at))
    if ctx.graph.workflow.trigger.clocks and request.logical_time > waiting.request.logical_time:
        later = replace(waiting.request, logical_time=request.logical_time)
        merged_ticks = (*waiting.merged_ticks, waiting.request.logical_time)
        waiting = replace(waiting, request=later, merged_ticks=merged_ticks)
        run_index.add(step, later, displaces=True)
        depends_on_past.index_time(ctx)
    step.put(RUNS, run_id, waiting)
    return True
