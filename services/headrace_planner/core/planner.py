"""The planner's core: finds the run that an event is about, and works through what follows.

`admission` turns a request into a run, which `runs` starts and finishes. `control_flow` decides
when each node begins, and hands it to `attempts`, `maps` or `loops`. When a node ends,
`control_flow` goes on to those after it, and `frames` closes its scope after the last.
What only one vendor's workflows need is in `airflow` and `databricks`.
"""

from typing import Any

from headrace_events.messages.attempts import (
    AttemptAsks,
    AttemptEnded,
    AttemptStarted,
    Start,
    SuccessorReturned,
    ValuesWanted,
)
from headrace_events.messages.back_pressure import CountQueued
from headrace_events.messages.operations import (
    AnswerApproval,
    AskPlanner,
    CancelByHand,
    CancelRuns,
    DiscardQueued,
    PruneRuns,
    RepairRun,
    RepairRuns,
)
from headrace_events.messages.runs import (
    ApprovalGiven,
    CancelRun,
    CaughtUp,
    EventsRead,
    PauseChanged,
    RunRequest,
    SourceDropped,
    WaitAnswered,
    WatchRun,
    WorkflowRemoved,
)
from headrace_events.processor.step import Core, Step
from headrace_model.address import Address
from headrace_model.errors import BadValue
from headrace_model.states import TaskState
from headrace_planner.core import (
    admission,
    approvals,
    attempts,
    backfills,
    bulk,
    control_flow,
    discards,
    event_waits,
    frames,
    kept_events,
    listeners,
    maps,
    pruning,
    queue_counts,
    repairs,
    run_deadlines,
    run_events,
    run_watchers,
    runs,
    task_queries,
    work_items,
)
from headrace_planner.core.run_context import RUN, Caches, RunContext, do_soon
from headrace_planner.core.state import RUNS, Run


class Planner(Core):
    def __init__(self) -> None:
        self._caches = Caches()

    def handle(self, step: Step, event: Any) -> None:
        match event:
            case WatchRun():
                run_watchers.on_watch(step, self._caches, event)
            case AttemptAsks():
                task_queries.answer(step, self._caches, event)
            case WorkflowRemoved():
                run_watchers.on_removed(step, event)
            case PauseChanged():
                admission.on_pause_changed(step, event)
            case DiscardQueued():
                discards.on_request(step, self._caches, event)
            case work_items.Discard():
                discards.discard(step, self._caches, event)
            case PruneRuns():
                pruning.on_request(step, event)
            case work_items.Prune():
                pruning.prune(step, event)
            case CancelRuns() | RepairRuns():
                bulk.begin(step, event)
            case work_items.ContinueBulk():
                bulk.advance(step, self._caches, event)
            case work_items.AdmitNext(run_queue) if bulk.holds_back(step, run_queue):
                pass
            case EventsRead() | CaughtUp() | SourceDropped() | work_items.WakeListeners():
                for work in listeners.on_news(step, event):
                    self.handle(step, work)
            case work_items.ExpireEvents(workflow):
                kept_events.expire(step, workflow)
            case CountQueued():
                queue_counts.answer(step, event)
            case AskPlanner():
                step.reply(event)
            case _ if isinstance(event, backfills.Input):
                backfills.handle(step, event)
            case _ if ctx := self._context_of(step, event):
                _apply(ctx, event)
                _do_pending_work(ctx)
            case RepairRun() | CancelByHand() | AnswerApproval():
                raise BadValue(f"The planner has no run {event.run_id}. It may have been pruned.")

    def give_up(self, step: Step, event: Any, reason: str) -> None:
        if isinstance(event, WatchRun):
            run_watchers.answer(step, event.waiter, TaskState.FAILED, reason)
        elif isinstance(event, AttemptAsks):
            task_queries.refuse(step, event, reason)
        elif isinstance(event, work_items.ContinueBulk):
            bulk.skip(step, event, reason)
        elif isinstance(event, work_items.Prune | work_items.Discard):
            step.refuse(event.request, reason)
        elif isinstance(
            event,
            CountQueued | WorkflowRemoved | PauseChanged | listeners.News | work_items.ExpireEvents,
        ):
            return  # it is about no run
        elif isinstance(event, backfills.Input):
            return
        elif ctx := self._context_of(step, event):
            runs.abandon(ctx, f"An event of this run went to dead-letters. {reason}")

    def _context_of(self, step: Step, event: Any) -> RunContext | None:
        match event:
            case RunRequest(run_id=run_id):
                run = None if step.get(RUNS, run_id) else Run(event)  # a repeat changes nothing
            case work_items.AdmitNext(run_queue):
                run = admission.next_in_queue(step, run_queue)
            case AttemptStarted() | AttemptEnded() | SuccessorReturned() | ValuesWanted():
                run = step.get(RUNS, event.attempt.run_id)
            case WaitAnswered(waiter=waiter):
                run = step.get(RUNS, waiter.run_id)
            case _:
                run = step.get(RUNS, event.run_id)
        return RunContext(step, self._caches, run) if run else None


def _apply(ctx: RunContext, event: Any) -> None:
    match event:
        case work_items.WorkItem():
            _do_work(ctx, event)
        case AttemptEnded():
            attempts.on_ended(ctx, event)
        case AttemptStarted(attempt, time, runner):
            if attempts.is_current(ctx, attempt.address, attempt.dispatch):
                attempts.on_started(ctx, attempt.address, Start(time, runner))
        case SuccessorReturned(first):
            attempts.on_successor_returned(ctx, first)
        case RunRequest():
            admission.on_request(ctx)
        case work_items.AdmitNext():
            admission.admit(ctx)
        case ValuesWanted():
            task_queries.give_values(ctx, event)
        case WaitAnswered(waiter=waiter):
            address = Address(waiter.node, waiter.indexes)
            if attempts.is_current(ctx, address, waiter.dispatch):
                attempts.on_wait_answered(ctx, address, event)
        case AnswerApproval() | ApprovalGiven():
            if answered := approvals.take(ctx, event):
                attempts.on_approval_answered(ctx, *answered)
        case CancelByHand():
            runs.on_cancel(ctx, event)
        case RepairRun():
            repairs.on_repair(ctx, event)
        case CancelRun(reason=reason):
            runs.cancel(ctx, reason)
        case _:
            raise TypeError(f"{type(event).__name__} is not for the planner")


def _do_work(ctx: RunContext, work: work_items.WorkItem) -> None:
    match work:
        case work_items.Propagate():
            control_flow.propagate(ctx, work)
        case work_items.EnterFrame():
            control_flow.enter(ctx, work)
        case work_items.ExpandMap():
            maps.expand(ctx, work.address)
        case work_items.Dispatch():
            attempts.dispatch(ctx, work.address)
        case work_items.EndSleep():
            attempts.on_time_passed(ctx, work.address)
        case work_items.GiveUp():
            attempts.give_up(ctx, work.address)
        case work_items.CheckEvents() if work.address == RUN:
            if reason := run_events.reason_to_cancel(ctx):
                runs.cancel(ctx, reason)
        case work_items.CheckEvents():
            if result := event_waits.check(ctx, work.address):
                attempts.on_result(ctx, work.address, result)
        case work_items.DropSource() if work.address == RUN:
            run_events.on_source_dropped(ctx, work.source)
        case work_items.DropSource():
            if result := event_waits.on_source_dropped(ctx, work.address, work.source):
                attempts.on_result(ctx, work.address, result)
        case work_items.TimeOutRun():
            runs.time_out(ctx)
        case work_items.MissDeadline():
            run_deadlines.on_timer(ctx)
        case work_items.WarnSlow():
            runs.warn(ctx, work.address)
        case work_items.CheckPreviousRun():
            control_flow.check_previous_run(ctx, work.address)
        case work_items.StartQueuedRun():
            admission.admit(ctx)
        case work_items.StopFrame():
            frames.stop_frame(ctx, work)
        case work_items.StopItems():
            frames.stop_items(ctx, work)


def _do_pending_work(ctx: RunContext) -> None:
    while ctx.pending_work and not ctx.is_step_full:
        _do_work(ctx, ctx.pending_work.popleft())
    for work in ctx.pending_work:
        do_soon(ctx.step, work)
