"""The planner's core: finds the run that an event is about, and works through what follows.

admission     a request becomes a run        runs            start, stop, finish
flow, frames  joins, and what holds them     attempts        dispatch, retry, withdraw
maps, loops   frames within frames           waits, watches  between runs
repairs       a run goes round again         reuse, past     what it takes from earlier ones
enquiries     what a running task asks
"""

from typing import Any

from headrace_events.messages import replies
from headrace_events.messages.attempts import (
    AttemptAsks,
    AttemptEnded,
    AttemptStarted,
    Outcome,
    Result,
    ValuesWanted,
)
from headrace_events.messages.operations import (
    AnswerApproval,
    AskPlanner,
    CancelBackfill,
    CancelByHand,
    PruneRuns,
    RepairRun,
)
from headrace_events.messages.runs import (
    ApprovalGiven,
    CancelRun,
    RunRequest,
    WaitAnswered,
    WatchRun,
    WorkflowRemoved,
)
from headrace_events.processor.step import SOON, Core, Step
from headrace_model.address import Address
from headrace_model.errors import BadValue
from headrace_model.states import TaskState
from headrace_planner.core import (
    admission,
    attempts,
    control_flow,
    maps,
    pruning,
    repairs,
    run_watchers,
    runs,
    task_queries,
    waits,
    work_items,
)
from headrace_planner.core.caches import Memo
from headrace_planner.core.run_context import Turn, timer_name
from headrace_planner.core.state import RUNS, Run


class Planner(Core):
    def __init__(self) -> None:
        self._memo = Memo()

    def handle(self, step: Step, event: Any) -> None:
        match event:
            case WatchRun():
                run_watchers.on_watch(step, self._memo, event)
            case AttemptAsks():
                task_queries.answer(step, self._memo, event)
            case WorkflowRemoved():
                run_watchers.on_removed(step, event)
            case CancelBackfill():
                admission.cancel_backfill(step, event)
            case PruneRuns() | work_items.Prune():
                pruning.prune(
                    step, event if isinstance(event, work_items.Prune) else work_items.Prune(event)
                )
            case AskPlanner():
                replies.reply(step, event)
            case _ if turn := self._turn(step, event):
                _apply(turn, event)
                _work_through_agenda(turn)
            case RepairRun() | CancelByHand() | AnswerApproval():
                raise BadValue(f"The planner has no run {event.run_id}. It may have been pruned.")

    def give_up(self, step: Step, event: Any, reason: str) -> None:
        if isinstance(event, WatchRun):
            run_watchers.answer(step, event.waiter, TaskState.FAILED, reason)
        elif isinstance(event, AttemptAsks):
            task_queries.refuse(step, event, reason)
        elif isinstance(event, work_items.Prune):
            replies.refuse(step, event.request, reason)
        elif not isinstance(event, WorkflowRemoved) and (turn := self._turn(step, event)):
            runs.abandon(turn, f"An event of this run went to dead-letters. {reason}")

    def _turn(self, step: Step, event: Any) -> Turn | None:
        match event:
            case RunRequest(run_id=run_id):
                run = None if step.get(RUNS, run_id) else Run(event)  # a repeat changes nothing
            case work_items.Admit(line):
                run = admission.next_in_line(step, line)
            case AttemptStarted() | AttemptEnded() | ValuesWanted():
                run = step.get(RUNS, event.attempt.run_id)
            case WaitAnswered(waiter=waiter):
                run = step.get(RUNS, waiter.run_id)
            case _:
                run = step.get(RUNS, event.run_id)
        return Turn(step, self._memo, run) if run else None


def _apply(turn: Turn, event: Any) -> None:
    match event:
        case work_items.Job():
            _do(turn, event)
        case AttemptEnded(attempt, time, result):
            if attempts.is_current(turn, attempt.address, attempt.dispatch):
                attempts.conclude(turn, attempt.address, result, time)
        case AttemptStarted(attempt):
            if attempts.is_current(turn, attempt.address, attempt.dispatch):
                attempts.note_start(turn, event)
        case RunRequest():
            admission.on_request(turn)
        case work_items.Admit():
            admission.admit(turn)
        case ValuesWanted():
            attempts.give_values(turn, event)
        case WaitAnswered(waiter=waiter):
            address = Address(waiter.node, waiter.indexes)
            if attempts.is_current(turn, address, waiter.dispatch):
                attempts.on_answer(turn, address, event)
        case ApprovalGiven():
            if approval := waits.take_approval(turn, event):
                attempts.conclude(turn, *approval)
        case AnswerApproval():
            attempts.conclude(turn, *waits.on_approval(turn, event))
        case CancelByHand():
            runs.on_cancel(turn, event)
        case RepairRun():
            repairs.on_repair(turn, event)
        case CancelRun(reason=reason):
            runs.cancel(turn, reason)
        case _:
            raise TypeError(f"{type(event).__name__} is not for the planner")


def _do(turn: Turn, job: work_items.Job) -> None:
    match job:
        case work_items.Propagate():
            control_flow.propagate(turn, job)
        case work_items.Enter():
            control_flow.enter(turn, job)
        case work_items.Expand():
            maps.expand(turn, job.address)
        case work_items.Dispatch():
            attempts.dispatch(turn, job.address)
        case work_items.Wake():
            attempts.conclude(turn, job.address, Result(Outcome.SUCCEEDED))
        case work_items.GiveUp():
            attempts.give_up(turn, job.address)
        case work_items.TimeOutRun():
            runs.time_out(turn)
        case work_items.Warn():
            runs.warn(turn, job.address)
        case work_items.CheckPast():
            control_flow.check_past(turn, job.address)
        case work_items.Hasten():
            admission.admit(turn)
        case work_items.StopFrame():
            control_flow.stop_frame(turn, job)
        case work_items.StopItems():
            control_flow.stop_items(turn, job)


def _work_through_agenda(turn: Turn) -> None:
    while turn.agenda and not turn.is_spent:
        _do(turn, turn.agenda.popleft())
    for job in turn.agenda:
        turn.step.set_timer(timer_name(job), SOON, job)
