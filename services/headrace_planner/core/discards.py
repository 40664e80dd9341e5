"""Skips the queued runs that a trigger requested, a bounded number at a time."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from headrace_events.messages.operations import DiscardQueued
from headrace_events.processor.step import SOON, Step
from headrace_model.states import RunState
from headrace_planner.core import key_queues, overlap, runs
from headrace_planner.core.run_context import Caches, RunContext, admit_soon
from headrace_planner.core.state import (
    ADMISSIONS,
    QUEUED,
    QUEUED_OF_KEY,
    RUNS,
    Admission,
    RunOutcome,
)
from headrace_planner.core.work_items import Discard

_RUNS_PER_STEP = 200


def on_request(step: Step, caches: Caches, request: DiscardQueued) -> None:
    """Runs that are queued after the request are left alone."""
    queue = step.get(ADMISSIONS, request.workflow) or Admission()
    discard(step, caches, Discard(request, queue.head, queue.tail, queue.key_arrivals))


def discard(step: Step, caches: Caches, work: Discard) -> None:
    request, workflow = work.request, work.request.workflow
    outcome = RunOutcome(RunState.SKIPPED, f"Discarded by {request.by}.")
    count, size = request.discarded, 0
    for seen, (rest, run_id) in enumerate(_places(step, work), start=1):
        run = step.get(RUNS, run_id) if run_id else None
        is_full = seen == _RUNS_PER_STEP
        if run and run.is_queued_by_trigger:
            ctx = RunContext(step, caches, run)
            if not rest.key_cursor:  # a run leaves its key's queue as it ends
                step.delete(QUEUED, f"{workflow}/{rest.cursor - 1}")
            overlap.forget_queued(step, run.request)
            runs.stop(ctx, outcome)
            events = step.unpack(ctx.run.request.events)
            count += len(msgspec.json.decode(events, type=list[msgspec.Raw]))
            ctx.bytes_carried = size = size + len(events)
            is_full |= ctx.is_step_full
        if is_full:
            rest = replace(rest, request=replace(request, discarded=count))
            step.set_timer(f"discard/{request.request}", SOON, rest)
            return
    if work.end:
        admit_soon(step, workflow)  # which moves the queue's head past the gaps
    step.audit(request, "discard", workflow, f"{count:,} events")
    step.reply(request, count)


def _places(step: Step, work: Discard) -> Iterator[tuple[Discard, str | None]]:
    """For each place in a queue: the work that is left after it, and its run."""
    workflow = work.request.workflow
    for number in range(work.cursor, work.end):
        entry = step.get(QUEUED, f"{workflow}/{number}")
        run_id = None if entry and key_queues.is_name(entry) else entry
        yield replace(work, cursor=number + 1), run_id
    for place, queued in step.scan(QUEUED_OF_KEY, f"{workflow}/", work.key_cursor):
        rest = replace(work, cursor=work.end, key_cursor=f"{place} ")  # sorts just after it
        run_id = queued.run_id if queued.arrival < work.key_arrivals else None
        yield rest, run_id
