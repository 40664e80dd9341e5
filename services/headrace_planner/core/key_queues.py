"""`max_runs_per_key`: the runs of one key start in order, and keys take turns.

A run that cannot start joins its key's queue. A key with a queue and a free slot has one place in
its workflow's queue, however many runs it has. When that place comes up, the key's first run
starts and the key goes to the back.

The runs of one period are queued in the same way, one at a time, so that the run for a correction
ends after the run that it corrects.
"""

from msgspec.structs import replace

from headrace_events.messages.back_pressure import HOT_KEY_RUNS
from headrace_events.messages.runs import RunRequest
from headrace_events.processor.step import Step
from headrace_model.spec import Workflow
from headrace_model.triggers import Asset
from headrace_planner.core.held_places import after_looking, holds_triggered_runs, places_to_look_at
from headrace_planner.core.outlets import calendars_of
from headrace_planner.core.run_context import RunContext, admit_soon
from headrace_planner.core.state import (
    ADMISSIONS,
    HOT_KEYS,
    KEY_QUEUES,
    QUEUED,
    QUEUED_BY_KEY,
    QUEUED_OF_KEY,
    RUNS,
    Admission,
    KeyQueue,
    QueuedOfKey,
    Run,
    group_of,
    key_name,
    run_queue_of,
)


def name_of(request: RunRequest, workflow: Workflow) -> str | None:
    """None if neither its key nor its period limits the run."""
    if run_queue_of(request) != request.workflow:
        return None  # a backfill has its own limit
    if workflow.runs_per_key(request.key, is_child=request.parent is not None):
        return key_name(request)
    if is_by_period(request, workflow):
        return f"{request.workflow}/period-{group_of(request)}"
    return None


def is_by_period(request: RunRequest, workflow: Workflow) -> bool:
    """Whether a correction to an asset can start another run for the run's period."""
    if request.partition is None or request.parent or request.key or workflow.max_runs_per_key:
        return False
    calendars = calendars_of(request, workflow)
    return any(isinstance(it, Asset) and it.name in calendars for it in workflow.trigger.leaves)


def is_name(entry: str) -> bool:
    """Whether an entry of a workflow's queue is a key's turn, and not a run's id."""
    return "/" in entry


def state_of(ctx: RunContext, name: str) -> KeyQueue:
    """With this request's limit, so that the newest limit holds."""
    queue = ctx.step.get(KEY_QUEUES, name) or KeyQueue()
    return replace(queue, limit=ctx.graph.workflow.max_runs_per_key or 1)


def count_start(ctx: RunContext, name: str) -> None:
    queue = ctx.step.get(KEY_QUEUES, name)
    if queue is None or not queue.queued:  # or else a newer request has set the limit
        queue = state_of(ctx, name)
    ctx.step.put(KEY_QUEUES, name, replace(queue, running=queue.running + 1))


def count_end(step: Step, workflow: str, name: str) -> None:
    queue = step.require(KEY_QUEUES, name)
    _store(step, workflow, name, replace(queue, running=queue.running - 1))


def join(ctx: RunContext, name: str, admission: Admission) -> None:
    step, queue, arrival = ctx.step, state_of(ctx, name), admission.key_arrivals
    ctx.update_run(key_place=(place := f"{name}/{queue.tail}"))
    step.put(QUEUED_OF_KEY, place, QueuedOfKey(ctx.run_id, arrival))
    step.put(ADMISSIONS, ctx.workflow, replace(admission, key_arrivals=arrival + 1))
    if admission.lets_pass(ctx.run):
        queue = replace(queue, ahead_until=queue.tail + 1)
    _store(step, ctx.workflow, name, replace(queue, queued=queue.queued + 1, tail=queue.tail + 1))
    if queue.queued + 1 == HOT_KEY_RUNS and (key := ctx.run.request.key):
        step.put(HOT_KEYS, name, key)


def is_held(step: Step, name: str, admission: Admission) -> bool:
    """Whether the turn keeps its place in the workflow's queue, as a pause holds all its runs."""
    queue = step.require(KEY_QUEUES, name)
    return queue.head < _first(queue, admission) == queue.tail


def take_turn(step: Step, workflow: str, name: str) -> Run | None:
    """Take the key's first run that is not held off its queue."""
    queue, admission = step.require(KEY_QUEUES, name), step.require(ADMISSIONS, workflow)
    head, passed, taken = queue.head, _first(queue, admission), None
    is_paused = admission.is_paused
    for place in places_to_look_at(passed, queue, is_paused) if queue.has_room else ():
        passed = place + 1
        entry = step.get(QUEUED_OF_KEY, f"{name}/{place}")
        run = step.require(RUNS, entry.run_id) if entry else None
        if not (run and run.is_queued_by_trigger and holds_triggered_runs(queue, is_paused)):
            step.delete(QUEUED_OF_KEY, f"{name}/{place}")
            head, taken = head + (place == head), run
        if taken:
            break
    queue = after_looking(queue, head, passed, is_paused)
    queue = replace(queue, turn=None, held_in=admission.pauses if queue.held_until else 0)
    # The key gets its next turn now, as the run that was taken may fail to start.
    _store(step, workflow, name, replace(queue, queued=queue.queued - bool(taken)))
    return taken


def leave(step: Step, run: Run) -> bool:
    """For a run that ends, or starts out of turn. False if it is not in its key's queue."""
    entry = step.get(QUEUED_OF_KEY, run.key_place) if run.key_place else None
    if not (run.key_place and entry and entry.run_id == run.request.run_id):
        return False
    step.delete(QUEUED_OF_KEY, run.key_place)
    queue = step.require(KEY_QUEUES, name := run.key_place.rpartition("/")[0])
    _store(step, run.request.workflow, name, replace(queue, queued=queue.queued - 1))
    return True


def _first(queue: KeyQueue, admission: Admission) -> int:
    """The first place that is not known to be held."""
    is_known = (
        holds_triggered_runs(queue, admission.is_paused) and queue.held_in == admission.pauses
    )
    return max(queue.head, queue.held_until) if is_known else queue.head


def _store(step: Step, workflow: str, name: str, queue: KeyQueue) -> None:
    """Gives the key a turn if it needs one, and forgets it if it has no runs."""
    _count_queued(step, workflow, name, queue.queued)
    admission, is_empty = step.require(ADMISSIONS, workflow), not queue.queued
    if is_empty:
        queue = replace(queue, head=queue.tail)
    # A pause does not look again at a turn that it holds, though the key may now have other runs.
    if queue.turn is not None and (is_empty or queue.turn < admission.held_until):
        step.delete(QUEUED, f"{workflow}/{queue.turn}")
        queue = replace(queue, turn=None)
    if queue.has_room and not is_empty:
        if queue.turn is None:
            queue = replace(queue, turn=admission.tail)
            step.put(QUEUED, f"{workflow}/{admission.tail}", name)
            step.put(ADMISSIONS, workflow, replace(admission, tail=admission.tail + 1))
        if admission.has_room:
            admit_soon(step, workflow)
    if is_empty and not queue.running:
        step.delete(KEY_QUEUES, name)
    else:
        step.put(KEY_QUEUES, name, queue)


def _count_queued(step: Step, workflow: str, name: str, length: int) -> None:
    stored = step.get(KEY_QUEUES, name)
    before = stored.queued if stored else 0
    if length < HOT_KEY_RUNS <= before:
        step.delete(HOT_KEYS, name)
    if length == before:
        return
    if total := (step.get(QUEUED_BY_KEY, workflow) or 0) + length - before:
        step.put(QUEUED_BY_KEY, workflow, total)
    else:
        step.delete(QUEUED_BY_KEY, workflow)
