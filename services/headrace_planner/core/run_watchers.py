"""Tells the tasks of other runs that wait for a run, or for one of its tasks, when it ends.

A watch is stored under each subject by which a run could match it. A subject names the labels that
the waiting run has, and the values of those that the other run has too, or else the logical time.
So a run that ends reads only the watches that it matches, however many keys share its time.
"""

from datetime import datetime

from msgspec.structs import replace

from headrace_events.messages.runs import WaitAnswered, Waiter, WatchRun, WorkflowRemoved
from headrace_events.processor.step import Step
from headrace_model.address import ROOT, Address
from headrace_model.errors import suggest
from headrace_model.states import RunState, TaskState
from headrace_planner.core.run_context import Caches, graph_of
from headrace_planner.core.run_index import NONE, Labels, partner_of
from headrace_planner.core.state import (
    INSTANCES,
    WATCHED,
    WATCHED_BY_LABEL,
    WATCHES,
    Run,
    key_of,
)

# Each way in which a waiting run can have labels. Only which of them it has matters here.
_KINDS_OF_WAITER = Labels("", "").subsets()


def answer(
    step: Step, waiter: Waiter, state: TaskState, detail: str, run_id: str | None = None
) -> None:
    step.emit(WaitAnswered(waiter.workflow, waiter, state, detail, run_id))


def answer_for_run(step: Step, waiter: Waiter, run: Run) -> None:
    request = run.request
    states = {RunState.SUCCESS: TaskState.SUCCESS, RunState.SKIPPED: TaskState.SKIPPED}
    why = f": {run.outcome.reason}" if run.outcome and run.outcome.reason else "."
    detail = f"Run {request.run_id} of {request.workflow} ended as {run.state}{why}"
    run_id = run.merged_into or request.run_id  # history may have no run for a merged request
    answer(step, waiter, states.get(run.state, TaskState.FAILED), detail, run_id)


def on_watch(step: Step, caches: Caches, watch: WatchRun) -> None:
    waiter = watch.waiter
    if watch.withdraw:
        _forget(step, watch)
        if Labels.of(watch) != NONE:  # 0.1.0 stored the watch without its partition
            _forget(step, replace(watch, key=None, partition=None))
        return
    run = partner_of(step, watch)
    release = run.request.release if run else watch.release
    if watch.task and release:
        tasks = [node.id for node in graph_of(step, caches, release).scopes[ROOT].nodes]
        if watch.task not in tasks:
            detail = f"{watch.workflow} has no task {watch.task!r}. {suggest(watch.task, tasks)}"
            answer(step, waiter, TaskState.FAILED, detail)
            return
    if not release:
        answer(step, waiter, TaskState.FAILED, f"No workflow {watch.workflow!r} is deployed.")
    elif not (run and _answer_if_over(step, watch, run)):
        for subject, row in _rows(watch):
            if not step.get(WATCHES, row) and (count := step.get(WATCHED, subject)) is not True:
                step.put(WATCHED, subject, (count or 0) + 1)
            step.put(WATCHES, row, replace(watch, release=None))
        if Labels.of(watch) != NONE:  # so that other workflows' runs need not look for these
            step.put(WATCHED_BY_LABEL, watch.workflow, True)


def notify(step: Step, run: Run) -> None:
    """Answer those whose wait on this run is over."""
    request = run.request
    for kind in _KINDS_OF_WAITER if step.get(WATCHED_BY_LABEL, request.workflow) else (NONE,):
        shared = NONE if kind == NONE else Labels.of(request).shared_with(kind)
        for time in run.logical_times if shared == NONE else (request.logical_time,):
            if not step.get(WATCHED, subject := _subject(request.workflow, kind, shared, time)):
                continue
            for _, watch in step.scan(WATCHES, f"{subject}/"):
                partner = partner_of(step, watch) or run
                if partner.request.run_id == request.run_id and _answer_if_over(step, watch, run):
                    _forget(step, watch)


def on_removed(step: Step, removed: WorkflowRemoved) -> None:
    for _, watch in step.scan(WATCHES, f"{removed.workflow}/"):
        if not partner_of(step, watch):
            _forget(step, watch)
            detail = f"The workflow {removed.workflow} was removed before it had that run."
            answer(step, watch.waiter, TaskState.FAILED, detail)


def _subject(workflow: str, of_waiter: Labels, shared: Labels, time: datetime) -> str:
    entry = shared.entry(workflow, time)
    if of_waiter == NONE:
        return entry
    names = [name for name, label in of_waiter._asdict().items() if label is not None]
    return "+".join((entry, *names))


def _rows(watch: WatchRun) -> list[tuple[str, str]]:
    """Each of its subjects, with the name of its row there."""
    labels, waiter = Labels.of(watch), watch.waiter
    task = key_of(waiter.run_id, Address(waiter.node, waiter.indexes))
    subjects = (_subject(watch.workflow, labels, it, watch.logical_time) for it in labels.subsets())
    return [(subject, f"{subject}/{task}") for subject in subjects]


def _forget(step: Step, watch: WatchRun) -> None:
    for subject, row in _rows(watch):
        if not step.get(WATCHES, row):
            continue
        step.delete(WATCHES, row)
        count = step.require(WATCHED, subject)
        if count is True:  # 0.1.0 kept no count
            count = 1 + sum(1 for _ in step.scan(WATCHES, f"{subject}/"))
        if count > 1:
            step.put(WATCHED, subject, count - 1)
        else:
            step.delete(WATCHED, subject)


def _answer_if_over(step: Step, watch: WatchRun, run: Run) -> bool:
    run_id = run.request.run_id
    task = step.get(INSTANCES, key_of(run_id, Address(watch.task))) if watch.task else None
    if task and task.state.ended and task.generation == run.generation:
        state = task.state if task.state.is_ok else TaskState.FAILED
        detail = f"{watch.task} in run {run_id} of {watch.workflow} ended as {task.state}."
        answer(step, watch.waiter, state, detail, run_id)
    elif run.state is RunState.SUCCESS and watch.task:
        detail = f"Run {run_id} of {watch.workflow} had no task {watch.task!r}."
        answer(step, watch.waiter, TaskState.FAILED, detail, run_id)
    elif run.state.ended:
        answer_for_run(step, watch.waiter, run)
    else:
        return False
    return True
