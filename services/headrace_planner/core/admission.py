"""From a request to a run: check it, then start, queue, merge or skip it. Each gets a record."""

import msgspec
from msgspec.structs import replace

from headrace_events.messages.runs import CancelRun, RunRequest
from headrace_events.processor.step import Step
from headrace_model import limits
from headrace_model.errors import BadValue
from headrace_model.names import derive_id
from headrace_model.params import resolve_params
from headrace_model.states import RunState, TaskState
from headrace_planner.core import runs, watches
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
    time_key,
)
from headrace_planner.core.turn import Turn


def on_request(turn: Turn) -> None:
    step, workflow = turn.step, turn.graph.workflow
    admission = step.get(ADMISSIONS, turn.workflow) or Admission()
    admission = replace(admission, limit=workflow.max_concurrent_runs)
    is_full = len(admission.active) >= admission.limit
    refusal = _check(turn) or (_overlap(turn, admission) if is_full else None)
    request = turn.run.request
    moment = time_key(turn.workflow, request.logical_time)
    if not refusal or not step.get(RUN_AT, moment):
        step.put(RUN_AT, moment, turn.run_id)
    if refusal:
        return runs.finish(turn, refusal)

    if request.parent and not request.parent_waits:
        watches.answer(step, request.parent, TaskState.SUCCESS, "started", turn.run_id)
    if not is_full and admission.head == admission.tail:
        runs.move(turn, RunState.QUEUED)
        return _activate(turn, admission)
    runs.move(turn, RunState.QUEUED, f"max_concurrent_runs is {admission.limit}.")
    step.put(QUEUED, f"{turn.workflow}/{admission.tail}", turn.run_id)
    step.put(ADMISSIONS, turn.workflow, replace(admission, tail=admission.tail + 1))
    if workflow.overlap in ("coalesce", "replace"):
        step.put(COALESCING, _likeness(request), turn.run_id)
    return None if is_full else runs.admit_soon(turn)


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


def _overlap(turn: Turn, admission: Admission) -> Ruling | None:
    """What becomes of a request that finds the workflow at its limit. None queues it."""
    step, request, overlap = turn.step, turn.run.request, turn.graph.workflow.overlap
    if overlap == "skip":
        return Ruling(RunState.SKIPPED, f"Run {admission.active[0]} was active (overlap='skip').")
    alike = step.get(COALESCING, _likeness(request))
    waiting = step.require(RUNS, alike) if alike else None
    if waiting and waiting.state is not RunState.QUEUED:
        waiting = None
    if overlap == "replace":
        reason = f"Replaced by run {turn.run_id}."
        stale = waiting.request.run_id if waiting else _oldest_not_stopping(step, admission)
        if stale:
            step.emit(CancelRun(turn.workflow, stale, reason))
    elif overlap == "coalesce" and waiting and _merge(step, request, waiting):
        return Ruling(RunState.SKIPPED, f"Merged into run {alike} (overlap='coalesce').")
    return None


def _oldest_not_stopping(step: Step, admission: Admission) -> str | None:
    return next((each for each in admission.active if not step.require(RUNS, each).ruling), None)


def _likeness(request: RunRequest) -> str:
    """Requests merge only if one run can stand for both. A parent needs a run of its own."""
    parent = request.run_id if request.parent else None
    return f"{request.workflow}/{derive_id(request.params, request.partition, parent)}"


def _merge(step: Step, request: RunRequest, waiting: Run) -> bool:
    size = waiting.merged_bytes + request.events.size
    if size + waiting.request.events.size > limits.VALUE_BYTES:
        return False
    run_id = waiting.request.run_id
    step.put(MERGED_EVENTS, f"{run_id}/{waiting.merged}", request.events)
    step.put(RUNS, run_id, replace(waiting, merged=waiting.merged + 1, merged_bytes=size))
    return True


def next_in_queue(step: Step, workflow: str) -> Run | None:
    """Take the first run off the queue if there is room. It may have been cancelled there."""
    admission = step.require(ADMISSIONS, workflow)
    if admission.head == admission.tail or len(admission.active) >= admission.limit:
        return None
    key = f"{workflow}/{admission.head}"
    run = step.require(RUNS, step.require(QUEUED, key))
    step.delete(QUEUED, key)
    step.put(ADMISSIONS, workflow, replace(admission, head=admission.head + 1))
    return run


def admit(turn: Turn) -> None:
    """Start a run that `next_in_queue` gave."""
    step, request = turn.step, turn.run.request
    runs.admit_soon(turn)
    keys = [f"{turn.run_id}/{number}" for number in range(turn.run.merged)]
    merged = [step.require(MERGED_EVENTS, key) for key in keys]
    for key in keys:
        step.delete(MERGED_EVENTS, key)
    if step.get(COALESCING, _likeness(request)) == turn.run_id:
        step.delete(COALESCING, _likeness(request))
    if turn.run.state is not RunState.QUEUED:
        return
    if merged:
        lists = step.unpack_all([request.events, *merged])
        events = [each for json in lists for each in msgspec.json.decode(json)]
        turn.update_run(request=replace(request, events=step.pack(msgspec.json.encode(events))))
    _activate(turn, step.require(ADMISSIONS, turn.workflow))


def _activate(turn: Turn, admission: Admission) -> None:
    active = (*admission.active, turn.run_id)
    turn.step.put(ADMISSIONS, turn.workflow, replace(admission, active=active))
    runs.start(turn)
