"""Skips the queued runs that a trigger requested, a bounded number at a time."""

import msgspec
from msgspec.structs import replace

from headrace_events.messages.operations import DiscardQueued
from headrace_events.processor.step import SOON, Step
from headrace_model.states import RunState
from headrace_planner.core import admission, overlap, runs
from headrace_planner.core.run_context import Caches, RunContext
from headrace_planner.core.state import ADMISSIONS, QUEUED, Admission, RunOutcome
from headrace_planner.core.work_items import Discard

_RUNS_PER_STEP = 200


def on_request(step: Step, caches: Caches, request: DiscardQueued) -> None:
    """Runs that are queued after the request are left alone."""
    queue = step.get(ADMISSIONS, request.workflow) or Admission()
    discard(step, caches, Discard(request, queue.head, queue.tail))


def discard(step: Step, caches: Caches, work: Discard) -> None:
    request, workflow = work.request, work.request.workflow
    outcome = RunOutcome(RunState.SKIPPED, f"Discarded by {request.by}.")
    count, cursor, size = request.discarded, work.cursor, 0
    while cursor < min(work.end, work.cursor + _RUNS_PER_STEP):
        number, cursor = cursor, cursor + 1
        run = admission.queued_run(step, workflow, number)
        if run and run.is_queued_by_trigger:
            ctx = RunContext(step, caches, run)
            step.delete(QUEUED, f"{workflow}/{number}")
            overlap.forget_queued(step, run.request)
            runs.stop(ctx, outcome)
            events = step.unpack(ctx.run.request.events)
            count += len(msgspec.json.decode(events, type=list[msgspec.Raw]))
            ctx.bytes_carried = size = size + len(events)
            if ctx.is_step_full:
                break
    if cursor < work.end:
        rest = Discard(replace(request, discarded=count), cursor, work.end)
        step.set_timer(f"discard/{request.request}", SOON, rest)
        return
    if work.end:
        runs.admit_soon(step, workflow)  # which moves the queue's head past the gaps
    step.audit(request, "discard", workflow, f"{count:,} events")
    step.reply(request, count)
