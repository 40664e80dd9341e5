"""Forgets runs that ended long ago, and lists the blobs that the others refer to.

It takes a bounded number of rows at a time, and other input is handled between two steps.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import msgspec
from msgspec.structs import replace

from headrace_events.messages.operations import PruneRuns
from headrace_events.messages.payloads import blob_ids
from headrace_events.processor.step import Step, Table
from headrace_planner.core import (
    depends_on_past,
    kept_events,
    period_order,
    result_cache,
    run_index,
    superseded_runs,
)
from headrace_planner.core.listening_state import TAKEN
from headrace_planner.core.state import (
    ADMISSIONS,
    CACHED_BY,
    FRAMES,
    INSTANCES,
    MERGED_EVENTS,
    RUNS,
    Run,
    run_queue_of,
)
from headrace_planner.core.work_items import Prune

_ROWS_PER_STEP = 500
_RUN_TABLES: tuple[Table[Any], ...] = (INSTANCES, FRAMES, MERGED_EVENTS, TAKEN)
_FOUND = Table("prune-found", frozenset[str])  # request/step -> ids of blobs


def on_request(step: Step, request: PruneRuns) -> None:
    is_first_partition = step.origin and step.origin.partition.number == 0  # each gets a copy
    if request.age and is_first_partition:
        step.audit(request, "prune", f"older than {request.age}", f"{request.runs:,} runs")
    _continue_later(step, Prune(request))  # by then, all that runners have reported is read


def prune(step: Step, work: Prune) -> None:
    request, found = work.request, set[str]()
    rest = next(islice(_visit(step, work, found), _ROWS_PER_STEP, None), None)
    if rest:
        if found:
            step.put(_FOUND, f"{request.request}/{work.steps}", frozenset(found))
        return _continue_later(step, replace(rest, steps=work.steps + 1))
    for key, ids in step.scan(_FOUND, f"{request.request}/"):
        found |= ids
        step.delete(_FOUND, key)
    return step.reply(request, sorted(found.union(kept_events.blobs(step))))


def _visit(step: Step, work: Prune, found: set[str]) -> Iterator[Prune]:
    """Before it deals with each row, it gives the work that is left."""
    request = work.request
    kept = set(msgspec.json.decode(step.unpack(request.kept)))
    if work.is_partly_gone:
        yield from _delete_rows(step, request, work.run_id)
    for run_id, run in step.scan(RUNS, start=work.run_id):
        start = work.row if run_id == work.run_id else ""
        yield Prune(request, run_id, row=start)
        if run.ended_at and run.ended_at < request.before and run_id not in kept:
            _forget(step, run)  # first, so that no repair can start on half of it
            yield from _delete_rows(step, request, run_id)
            continue
        # Its code and events may be older than it is. All else that a recent run has is recent.
        found |= blob_ids(run)
        may_be_old = run_id in kept or run.generation  # it may have been repaired just now
        tables = _RUN_TABLES if may_be_old else (MERGED_EVENTS,) if run.merged else ()
        for table in sorted(tables, key=lambda each: each.prefix):
            if start < table.prefix or start.startswith(table.prefix):
                first = start.removeprefix(table.prefix) if start > table.prefix else ""
                for key, row in step.scan(table, f"{run_id}/", first):
                    yield Prune(request, run_id, row=table.prefix + key)
                    found |= blob_ids(row)


def _forget(step: Step, run: Run) -> None:
    step.delete(RUNS, run.request.run_id)
    run_index.remove(step, run)
    depends_on_past.forget_run(step, run)
    period_order.forget_run(step, run.request)
    superseded_runs.forget_run(step, run)
    if (run_queue := run_queue_of(run.request)) != run.request.workflow:  # a backfill's
        queue = step.get(ADMISSIONS, run_queue)
        if queue and not (queue.running or queue.active or queue.head < queue.tail):
            step.delete(ADMISSIONS, run_queue)


def _delete_rows(step: Step, request: PruneRuns, run_id: str) -> Iterator[Prune]:
    for _, row in step.scan(CACHED_BY, f"{run_id}/"):
        yield Prune(request, run_id, is_partly_gone=True)
        result_cache.forget(step, run_id, row)
    for table in _RUN_TABLES:
        for key, _ in step.scan(table, f"{run_id}/"):
            yield Prune(request, run_id, is_partly_gone=True)
            step.delete(table, key)


def _continue_later(step: Step, work: Prune) -> None:
    step.set_timer(f"prune/{work.request.request}", step.now, work)
