"""Forgets runs that ended long ago, a bounded number of rows at a time."""

from itertools import islice
from typing import Any

import msgspec

from headrace_events.messages.operations import PruneRuns
from headrace_events.processor.step import SOON, Step, Table
from headrace_planner.core import depends_on_past, kept_events, run_index
from headrace_planner.core.listening_state import TAKEN
from headrace_planner.core.state import FRAMES, INSTANCES, MERGED_EVENTS, RUNS
from headrace_planner.core.work_items import Prune

_ROWS_PER_STEP = 1000
_RUN_TABLES: tuple[Table[Any], ...] = (INSTANCES, FRAMES, MERGED_EVENTS, TAKEN)


def on_request(step: Step, request: PruneRuns) -> None:
    is_first_partition = step.origin and step.origin.partition.number == 0  # each gets a copy
    if request.age and is_first_partition:
        step.audit(request, "prune", f"older than {request.age}", f"{request.runs:,} runs")
    prune(step, Prune(request))


def prune(step: Step, work: Prune) -> None:
    request = work.request
    kept = set(msgspec.json.decode(step.unpack(request.kept)))
    if work.is_partly_gone and not _delete_rows(step, work.run_id):
        return _continue_later(step, work)
    for seen, (run_id, run) in enumerate(step.scan(RUNS, start=work.run_id)):
        if seen + len(step.writes) >= _ROWS_PER_STEP:
            return _continue_later(step, Prune(request, run_id))
        if run.ended_at and run.ended_at < request.before and run_id not in kept:
            # The run's own row goes first, so that no repair can start on half of it.
            step.delete(RUNS, run_id)
            run_index.remove(step, run)
            depends_on_past.forget_run(step, run)
            if not _delete_rows(step, run_id):
                return _continue_later(step, Prune(request, run_id, is_partly_gone=True))
    return step.reply(request, kept_events.blobs(step))


def _delete_rows(step: Step, run_id: str) -> bool:
    """False if some may be left."""
    rows = ((table, key) for table in _RUN_TABLES for key, _ in step.scan(table, f"{run_id}/"))
    batch = list(islice(rows, _ROWS_PER_STEP))
    for table, key in batch:
        step.delete(table, key)
    return len(batch) < _ROWS_PER_STEP


def _continue_later(step: Step, work: Prune) -> None:
    step.set_timer(f"prune/{work.request.request}", SOON, work)
