"""Cancels or repairs many runs of a workflow, one run in each step, and answers once for all."""

from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from headrace_events.messages.operations import CancelRuns, RepairRun, RepairRuns
from headrace_events.messages.replies import BulkResult
from headrace_events.processor.step import SOON, Step, Table
from headrace_model.errors import BadValue
from headrace_planner.core import repairs, runs
from headrace_planner.core.run_context import Caches, RunContext, admit_soon, do_soon
from headrace_planner.core.state import RUNS
from headrace_planner.core.work_items import ContinueBulk

_IDS_PER_ROW = 1000


class _Operation(Struct, frozen=True):
    size: int
    cancel: CancelRuns | None = None
    repair: RepairRuns | None = None

    @property
    def request(self) -> CancelRuns | RepairRuns:
        request = self.cancel or self.repair
        assert request
        return request


class _Hold(Struct, frozen=True):
    """While runs of a workflow are being cancelled, none leaves its queues."""

    requests: frozenset[str] = frozenset()
    run_queues: frozenset[str] = frozenset()  # those to look at again afterwards


_OPERATIONS = Table("bulk", _Operation)  # by request
_RUN_IDS = Table("bulk-runs", tuple[str, ...])  # request/number
_REFUSALS = Table("bulk-refusal", str)  # request/run id
_HOLDS = Table("bulk-hold", _Hold)  # by workflow
_TABLES_BY_REQUEST: tuple[Table[Any], ...] = (_RUN_IDS, _REFUSALS)


def begin(step: Step, request: CancelRuns | RepairRuns) -> None:
    id = request.request
    run_ids = msgspec.json.decode(step.unpack(request.run_ids), type=tuple[str, ...])
    for number, start in enumerate(range(0, len(run_ids), _IDS_PER_ROW)):
        step.put(_RUN_IDS, f"{id}/{number}", run_ids[start : start + _IDS_PER_ROW])
    if isinstance(request, CancelRuns):
        hold = step.get(_HOLDS, request.workflow) or _Hold()
        step.put(_HOLDS, request.workflow, replace(hold, requests=hold.requests | {id}))
        step.put(_OPERATIONS, id, _Operation(len(run_ids), cancel=request))
    else:
        step.put(_OPERATIONS, id, _Operation(len(run_ids), repair=request))
    _continue_at(step, id, 0)


def holds_back(step: Step, run_queue: str) -> bool:
    """Whether the queue must wait for a cancel. If so, it is looked at again after that."""
    workflow = run_queue.partition(":")[0]
    if hold := step.get(_HOLDS, workflow):
        step.put(_HOLDS, workflow, replace(hold, run_queues=hold.run_queues | {run_queue}))
    return hold is not None


def advance(step: Step, caches: Caches, work: ContinueBulk) -> None:
    operation = step.require(_OPERATIONS, work.request)
    if work.cursor == operation.size:
        _finish(step, operation)
        return
    try:
        _act(step, caches, operation.request, _run_id(step, work))
    except BadValue as refusal:
        step.undo()
        skip(step, work, str(refusal))
    else:
        _continue_at(step, work.request, work.cursor + 1)


def skip(step: Step, work: ContinueBulk, reason: str) -> None:
    """Note why this run was left as it is, and go on with the next."""
    operation = step.require(_OPERATIONS, work.request)
    if work.cursor == operation.size:
        # Only the answer failed, which must not leave the queues held.
        _forget(step, operation.request)
        step.refuse(operation.request, reason)
        return
    step.put(_REFUSALS, f"{work.request}/{_run_id(step, work)}", reason)
    _continue_at(step, work.request, work.cursor + 1)


def _run_id(step: Step, work: ContinueBulk) -> str:
    row, place = divmod(work.cursor, _IDS_PER_ROW)
    return step.require(_RUN_IDS, f"{work.request}/{row}")[place]


def _continue_at(step: Step, request: str, cursor: int) -> None:
    step.set_timer(f"bulk/{request}", SOON, ContinueBulk(request, cursor))


def _act(step: Step, caches: Caches, request: CancelRuns | RepairRuns, run_id: str) -> None:
    if (run := step.get(RUNS, run_id)) is None:
        raise BadValue(f"The planner has no run {run_id}. It may have been pruned.")
    if run.state not in request.states:
        raise BadValue(f"Its state has changed to {run.state}.")
    ctx = RunContext(step, caches, run)
    if isinstance(request, RepairRuns):
        repair = RepairRun(request.request, request.workflow, request.by, run_id, request.release)
        repairs.reopen(ctx, repair, frozenset())
    elif run.outcome:
        raise BadValue(f"It is already ending as {run.outcome.state}.")
    else:
        runs.cancel(ctx, f"Cancelled by {request.by}.")
    for work in ctx.pending_work:
        do_soon(step, work)


def _finish(step: Step, operation: _Operation) -> None:
    request = operation.request
    prefix = f"{request.request}/"
    refused = {key.removeprefix(prefix): why for key, why in step.scan(_REFUSALS, prefix)}
    if count := operation.size - len(refused):
        detail = f"{count:,} {'run' if count == 1 else 'runs'} with {request.filters}"
        step.audit(request, "cancel" if operation.cancel else "repair", request.workflow, detail)
    step.reply(request, BulkResult(count, refused))
    _forget(step, request)


def _forget(step: Step, request: CancelRuns | RepairRuns) -> None:
    id = request.request
    step.delete(_OPERATIONS, id)
    for table in _TABLES_BY_REQUEST:
        for key, _ in list(step.scan(table, f"{id}/")):
            step.delete(table, key)
    if hold := step.get(_HOLDS, request.workflow):
        if others := hold.requests - {id}:
            step.put(_HOLDS, request.workflow, replace(hold, requests=others))
        else:
            step.delete(_HOLDS, request.workflow)
            for run_queue in sorted(hold.run_queues):
                admit_soon(step, run_queue)
