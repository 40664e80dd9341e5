"""Counts a run against its limits from its start to its end, in rows that never grow."""

from collections.abc import Iterator

from msgspec.structs import replace

from headrace_events.processor.step import Step
from headrace_planner.core import key_queues
from headrace_planner.core.run_context import RunContext, admit_soon
from headrace_planner.core.state import (
    ADMISSIONS,
    RUNS,
    SLOTS,
    Admission,
    Run,
    Slot,
    group_of,
    run_queue_of,
)


def admission_of(step: Step, run_queue: str) -> Admission:
    """0.1.0 listed the active runs in this row. Each is given a slot of its own here."""
    admission = step.get(ADMISSIONS, run_queue) or Admission()
    if admission.active:
        for run_id in admission.active:
            step.put(SLOTS, _name(step, step.require(RUNS, run_id)), Slot(run_id))
        admission = replace(admission, running=len(admission.active), active=())
        step.put(ADMISSIONS, run_queue, admission)
    return admission


def take(ctx: RunContext, admission: Admission) -> None:
    step, key_queue = ctx.step, key_queues.name_of(ctx.run.request, ctx.graph.workflow)
    admission = replace(admission, running=admission.running + 1)
    step.put(ADMISSIONS, run_queue_of(ctx.run.request), admission)
    step.put(SLOTS, _name(step, ctx.run), Slot(ctx.run_id, key_queue))
    if key_queue:
        key_queues.count_start(ctx, key_queue)


def give_back(step: Step, run: Run) -> None:
    """Does nothing for a run that ends while it is queued."""
    if run.started_at is None:
        return
    run_queue, name = run_queue_of(run.request), _name(step, run)
    admission = admission_of(step, run_queue)
    if (slot := step.get(SLOTS, name)) is None:
        return
    step.delete(SLOTS, name)
    step.put(ADMISSIONS, run_queue, replace(admission, running=admission.running - 1))
    if slot.key_queue:
        key_queues.count_end(step, run_queue, slot.key_queue)
    # A backfill goes on to its dependants when its queue is found empty.
    if admission.head < admission.tail or run_queue != run.request.workflow:
        admit_soon(step, run_queue)


def holders(step: Step, run_queue: str, group: str = "") -> Iterator[str]:
    """The ids of the active runs. Those of one overlap group come oldest first."""
    return (slot.run_id for _, slot in step.scan(SLOTS, f"{run_queue}/{group}"))


def _name(step: Step, run: Run) -> str:
    request, started = run.request, (run.started_at or step.now).timestamp()
    return f"{run_queue_of(request)}/{group_of(request)}/{started:018.6f}/{request.run_id}"
