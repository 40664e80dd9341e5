"""Follows a backfill along its chain of workflows, and cancels it.

A stage has ended once all its runs are requested and its queue is empty, however the runs ended.
"""

from datetime import timedelta
from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from headrace_events.messages.backfills import (
    BackfillBegun,
    HoldStage,
    ReleaseStage,
    Stage,
    StageCancelled,
    StageEnded,
    StageOpened,
    StageRequested,
)
from headrace_events.messages.operations import AskBackfill, CancelBackfill
from headrace_events.messages.runs import Backfill, CancelRun, RunRequest
from headrace_events.processor.step import Step, Table
from headrace_planner.core import slots
from headrace_planner.core.run_context import admit_soon
from headrace_planner.core.state import ADMISSIONS, backfill_queue
from headrace_planner.core.work_items import EndRequests

# A client that is silent for this long was killed while it stored its requests.
_PATIENCE = timedelta(minutes=1)


class Chain(Struct, frozen=True):
    backfill: Backfill  # as the dependants' runs have it
    stages: tuple[Stage, ...]  # those that have not ended, each `after` those that it waits for


class OpenStage(Struct, frozen=True, omit_defaults=True):
    workflow: str
    backfill: str
    root: str
    is_requested: bool = False
    cancelled_because: str | None = None


CHAINS = Table("backfill-chain", Chain)  # the root's run queue
STAGES = Table("backfill-stage", OpenStage)  # run queue

Input: TypeAlias = (
    BackfillBegun
    | StageOpened
    | StageRequested
    | EndRequests
    | StageCancelled
    | StageEnded
    | CancelBackfill
    | AskBackfill
)


def handle(step: Step, event: Input) -> None:
    id = event.backfill.id if isinstance(event, BackfillBegun) else event.backfill
    queue = backfill_queue(event.workflow, id)
    match event:
        case BackfillBegun():
            _begin(step, queue, event)
        case StageOpened(workflow, _, root):
            step.put(STAGES, queue, OpenStage(workflow, id, root))
        case StageRequested() | EndRequests() if stage := step.get(STAGES, queue):
            step.cancel_timer(f"{queue}/requests")
            step.put(STAGES, queue, replace(stage, is_requested=True))
            end_if_done(step, queue)
        case StageCancelled(workflow, _, reason):
            _cancel_stage(step, workflow, queue, reason)
        case StageEnded(stage=ended) if chain := step.get(CHAINS, queue):
            _go_on(step, queue, chain, ended)
        case CancelBackfill():
            _cancel(step, queue, event)
        case AskBackfill():
            chain = step.get(CHAINS, queue)
            step.reply(event, chain.stages if chain else ())


def end_if_done(step: Step, queue: str) -> None:
    stage = step.get(STAGES, queue)
    if stage and stage.is_requested and not _has_runs(step, queue):
        step.delete(STAGES, queue)
        step.emit(StageEnded(stage.root, stage.backfill, stage.workflow))


def reason_to_cancel(step: Step, request: RunRequest) -> str | None:
    backfill = request.backfill
    stage = backfill and step.get(STAGES, backfill_queue(request.workflow, backfill.id))
    return stage.cancelled_because if stage else None


def _begin(step: Step, queue: str, begun: BackfillBegun) -> None:
    root, id = begun.workflow, begun.backfill.id
    step.set_timer(f"{queue}/requests", step.now + _PATIENCE, EndRequests(root, id))
    if step.get(CHAINS, queue):
        return
    backfill = replace(begun.backfill, is_dependant=True)
    step.put(CHAINS, queue, Chain(backfill, (Stage(root, ()), *begun.stages)))
    step.put(STAGES, queue, OpenStage(root, id, root))
    for stage in begun.stages:
        step.emit(StageOpened(stage.workflow, id, root))
        if stage.is_held:
            step.emit(HoldStage(stage.workflow, backfill, stage.after))


def _go_on(step: Step, queue: str, chain: Chain, ended: str) -> None:
    left = []
    for stage in chain.stages:
        if stage.after == (ended,):
            step.emit(ReleaseStage(stage.workflow, chain.backfill))
        if stage.workflow != ended:
            left.append(replace(stage, after=tuple(it for it in stage.after if it != ended)))
    if left:
        step.put(CHAINS, queue, replace(chain, stages=tuple(left)))
    else:
        step.delete(CHAINS, queue)


def _cancel(step: Step, queue: str, cancel: CancelBackfill) -> None:
    """The chain goes on to its end, so that history shows each run that will not be made."""
    chain, reason = step.get(CHAINS, queue), f"Cancelled by {cancel.by}."
    others = {*cancel.others, *(stage.workflow for stage in (chain.stages if chain else ()))}
    if not (others or _has_runs(step, queue)):
        step.refuse(cancel, f"Every run of the backfill {cancel.backfill} has ended.")
        return
    _cancel_stage(step, cancel.workflow, queue, reason)
    for workflow in sorted(others - {cancel.workflow}):
        step.emit(StageCancelled(workflow, cancel.backfill, reason))
    step.audit(cancel, "cancel", cancel.backfill)
    step.reply(cancel)


def _cancel_stage(step: Step, workflow: str, queue: str, reason: str) -> None:
    if stage := step.get(STAGES, queue):
        step.put(STAGES, queue, replace(stage, cancelled_because=reason))
    if _has_runs(step, queue):
        admission = slots.admission_of(step, queue)
        step.put(ADMISSIONS, queue, replace(admission, cancelled_because=reason))
        admit_soon(step, queue)
        for run_id in slots.holders(step, queue):
            step.emit(CancelRun(workflow, run_id, reason))


def _has_runs(step: Step, queue: str) -> bool:
    admission = slots.admission_of(step, queue)
    return bool(admission.running or admission.queued)
