"""From a request to a run: check it, then start, queue, merge or skip it. Each gets a record."""

from itertools import chain

import msgspec
from msgspec.structs import replace

from headrace_events.messages import replies
from headrace_events.messages.operations import CancelBackfill
from headrace_events.messages.runs import CancelRun, RunRequest
from headrace_events.processor.step import Step
from headrace_model import limits
from headrace_model.errors import BadValue
from headrace_model.names import derive_id
from headrace_model.params import resolve_params
from headrace_model.spec import Overlap
from headrace_model.states import RunState, TaskState
from headrace_planner.core import depends_on_past, run_watchers, runs
from headrace_planner.core.run_context import Turn
from headrace_planner.core.state import (
    ADMISSIONS,
    COALESCING,
    MERGED_EVENTS,
    QUEUED,
    RUN_AT,
    RUNS,
    Admission,
    Ruling,
    Run,
    line_of,
    time_key,
)

_MOST_TICKS = 1000  # that one coalesced run stands for


def on_request(turn: Turn) -> None:
    step = turn.step
    admission = _admission(turn)
    overlaps = len(admission.active) >= admission.limit and not turn.run.request.backfill
    refusal = _check(turn) or (_overlap(turn, admission) if overlaps else None)
    request = turn.run.request
    moment = time_key(turn.workflow, request.logical_time)
    displaced = step.get(RUN_AT, moment)
    if not refusal or not displaced:
        step.put(RUN_AT, moment, turn.run_id)
    if displaced and not refusal:
        depends_on_past.wake_followers(step, displaced)
    if refusal:
        runs.finish(turn, refusal)
        return
    depends_on_past.note_run(turn)
    if request.parent and not request.parent_waits:
        run_watchers.answer(step, request.parent, TaskState.SUCCESS, "started", turn.run_id)
    join_line(turn)
    is_left_waiting = turn.run.state is RunState.QUEUED and not request.backfill
    if is_left_waiting and _overlap_rule(turn) in ("coalesce", "replace"):
        step.put(COALESCING, _likeness(request), turn.run_id)


def join_line(turn: Turn) -> None:
    step, line, admission = turn.step, line_of(turn.run.request), _admission(turn)
    has_room = len(admission.active) < admission.limit
    if has_room and admission.head == admission.tail:
        runs.move(turn, RunState.QUEUED)
        _activate(turn, admission)
        return
    limit = "max_concurrent_runs" if line == turn.workflow else "Its backfill's concurrency"
    runs.move(turn, RunState.QUEUED, f"{limit} is {admission.limit}.")
    step.put(QUEUED, f"{line}/{admission.tail}", turn.run_id)
    step.put(ADMISSIONS, line, replace(admission, tail=admission.tail + 1))
    if has_room:
        runs.admit_soon(step, line)


def _admission(turn: Turn) -> Admission:
    """With the limit that this run's request gives: the newest request has the last word."""
    request = turn.run.request
    own_limit = request.backfill.concurrency if request.backfill else None
    admission = turn.step.get(ADMISSIONS, line_of(request)) or Admission()
    return replace(admission, limit=own_limit or turn.graph.workflow.max_concurrent_runs)


def _check(turn: Turn) -> Ruling | None:
    request = turn.run.request
    try:
        params = resolve_params(turn.graph.workflow.params, msgspec.json.decode(request.params))
    except BadValue as problem:
        return Ruling(RunState.FAILED, str(problem))
    turn.update_run(request=replace(request, params=params))
    if request.workflow in request.waiting_workflows:
        chain = " -> ".join((*request.waiting_workflows, request.workflow))
        return Ruling(RunState.FAILED, f"A workflow cannot wait for itself: {chain}.")
    return Ruling(RunState.SKIPPED, request.skip_because) if request.skip_because else None


def _overlap_rule(turn: Turn) -> Overlap:
    workflow = turn.graph.workflow
    is_exempt = workflow.queues_manual_runs and turn.run.request.events.json == "[]"
    return "queue" if is_exempt else workflow.overlap


def _overlap(turn: Turn, admission: Admission) -> Ruling | None:
    """What becomes of a request that finds the workflow at its limit. None queues it."""
    step, request, overlap = turn.step, turn.run.request, _overlap_rule(turn)
    if not admission.limit:
        return Ruling(RunState.SKIPPED, "max_concurrent_runs is 0.")
    if overlap == "skip":
        return Ruling(RunState.SKIPPED, f"Run {admission.active[0]} was active (overlap='skip').")
    alike = step.get(COALESCING, _likeness(request))
    waiting = step.get(RUNS, alike) if alike else None
    if waiting and (waiting.state is not RunState.QUEUED or waiting.is_replaced):
        waiting = None
    if overlap == "replace" and (stale := waiting or _to_replace(step, turn.workflow, admission)):
        step.put(RUNS, stale.request.run_id, replace(stale, is_replaced=True))
        step.emit(CancelRun(turn.workflow, stale.request.run_id, f"Replaced by run {turn.run_id}."))
    elif overlap == "coalesce" and waiting and _merge(turn, waiting):
        turn.update_run(merged_into=alike)
        return Ruling(RunState.SKIPPED, f"Merged into run {alike} (overlap='coalesce').")
    return None


def _to_replace(step: Step, workflow: str, admission: Admission) -> Run | None:
    """The oldest active run that is not on its way out, or else the oldest such queued one."""
    newest = range(max(admission.head, admission.tail - admission.limit), admission.tail)
    queued = (step.require(QUEUED, f"{workflow}/{number}") for number in newest)
    candidates = (step.get(RUNS, run_id) for run_id in chain(admission.active, queued))
    return next((run for run in candidates if run and not (run.ruling or run.is_replaced)), None)


def _likeness(request: RunRequest) -> str:
    """Requests merge only if one run can stand for both. A parent needs a run of its own."""
    parent = request.run_id if request.parent else None
    return f"{request.workflow}/{derive_id(request.params, request.partition, parent)}"


def _merge(turn: Turn, waiting: Run) -> bool:
    step, request, run_id = turn.step, turn.run.request, waiting.request.run_id
    size = waiting.merged_bytes + request.events.size
    if (
        size + waiting.request.events.size > limits.VALUE_BYTES
        or len(waiting.also_at) >= _MOST_TICKS
    ):
        return False
    step.put(MERGED_EVENTS, f"{run_id}/{waiting.merged}", request.events)
    waiting = replace(waiting, merged=waiting.merged + 1, merged_bytes=size)
    if turn.graph.workflow.trigger.clocks and request.logical_time > waiting.request.logical_time:
        later = replace(waiting.request, logical_time=request.logical_time)
        also_at = (*waiting.also_at, waiting.request.logical_time)
        waiting = replace(waiting, request=later, also_at=also_at)
        step.put(RUN_AT, waiting.moments[-1], run_id)
        depends_on_past.note_run(turn)
    step.put(RUNS, run_id, waiting)
    return True


def next_in_line(step: Step, line: str) -> Run | None:
    """Take the first run off the queue if there is room. It may have left the queue otherwise."""
    admission = step.require(ADMISSIONS, line)
    is_full = len(admission.active) >= admission.limit and not admission.cancelled_because
    if admission.head == admission.tail or is_full:
        if admission.head == admission.tail and admission.cancelled_because:
            step.put(ADMISSIONS, line, replace(admission, cancelled_because=None))
        return None
    key = f"{line}/{admission.head}"
    run = step.get(RUNS, step.require(QUEUED, key))
    step.delete(QUEUED, key)
    step.put(ADMISSIONS, line, replace(admission, head=admission.head + 1))
    runs.admit_soon(step, line)
    return run


def admit(turn: Turn) -> None:
    """Start a queued run, whether or not there is room."""
    step, request = turn.step, turn.run.request
    if step.get(COALESCING, _likeness(request)) == turn.run_id:
        step.delete(COALESCING, _likeness(request))
    if turn.run.state is not RunState.QUEUED:
        return
    runs.take_merged_events(turn)
    admission = step.require(ADMISSIONS, line_of(request))
    if admission.cancelled_because:
        runs.cancel(turn, admission.cancelled_because)
    else:
        _activate(turn, admission)


def _activate(turn: Turn, admission: Admission) -> None:
    active = (*admission.active, turn.run_id)
    turn.step.put(ADMISSIONS, line_of(turn.run.request), replace(admission, active=active))
    runs.start(turn)


def cancel_backfill(step: Step, cancel: CancelBackfill) -> None:
    line, reason = f"{cancel.workflow}:{cancel.backfill}", f"Cancelled by {cancel.by}."
    admission = step.get(ADMISSIONS, line)
    if not admission or not (admission.active or admission.head < admission.tail):
        replies.refuse(step, cancel, f"Every run of the backfill {cancel.backfill} has ended.")
        return
    step.put(ADMISSIONS, line, replace(admission, cancelled_because=reason))
    runs.admit_soon(step, line)
    for run_id in admission.active:
        step.emit(CancelRun(cancel.workflow, run_id, reason))
    replies.audit(step, cancel, "cancel", cancel.backfill)
    replies.reply(step, cancel)
