"""Tells the tasks of other runs that wait for a run, or for one of its tasks, when it ends."""

from headrace_events.messages.runs import WaitAnswered, Waiter, WatchRun, WorkflowRemoved
from headrace_events.processor.step import Step
from headrace_model.address import ROOT, Address
from headrace_model.errors import suggest
from headrace_model.states import RunState, TaskState
from headrace_planner.core.run_context import Caches, graph_of
from headrace_planner.core.state import (
    INSTANCES,
    RUN_AT,
    RUNS,
    WATCHED,
    WATCHES,
    Run,
    key_of,
    time_key,
)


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
    at = time_key(watch.workflow, watch.logical_time)
    waiter = watch.waiter
    key = f"{at}/{key_of(waiter.run_id, Address(waiter.node, waiter.indexes))}"
    if watch.withdraw:
        step.delete(WATCHES, key)
        return
    run_id = step.get(RUN_AT, at)
    run = step.require(RUNS, run_id) if run_id else None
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
        step.put(WATCHES, key, WatchRun(watch.workflow, watch.logical_time, waiter, watch.task))
        step.put(WATCHED, at, True)


def notify(step: Step, run: Run) -> None:
    """Answer those whose wait on this run is over."""
    for at in run.time_keys:
        if step.get(WATCHED, at) and step.get(RUN_AT, at) == run.request.run_id:
            for key, watch in step.scan(WATCHES, f"{at}/"):
                if _answer_if_over(step, watch, run):
                    step.delete(WATCHES, key)
            if run.state.ended:
                step.delete(WATCHED, at)


def on_removed(step: Step, removed: WorkflowRemoved) -> None:
    for key, watch in step.scan(WATCHES, f"{removed.workflow}/"):
        if not step.get(RUN_AT, time_key(watch.workflow, watch.logical_time)):
            step.delete(WATCHES, key)
            detail = f"The workflow {removed.workflow} was removed before it had that run."
            answer(step, watch.waiter, TaskState.FAILED, detail)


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
