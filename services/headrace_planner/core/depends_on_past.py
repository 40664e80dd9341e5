"""`depends_on_past`: a task waits until it has succeeded, or was skipped, in the previous run.

For a run with a key, that is the one that was requested before it with the same key. For any other,
it is the one before it in logical time.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from datetime import datetime

from headrace_events.processor.step import Step
from headrace_model.address import Address
from headrace_model.states import RunState
from headrace_planner.core.run_context import RUN, RunContext, do_soon
from headrace_planner.core.state import (
    DEPENDENTS,
    INSTANCES,
    LAST_OF_KEY,
    RUN_AT,
    RUN_DAYS,
    RUN_TIMES,
    RUNS,
    Run,
    key_name,
    key_of,
    run_queue_of,
    time_key,
)
from headrace_planner.core.work_items import CheckPreviousRun, StartQueuedRun


def index_run(ctx: RunContext) -> None:
    """Record the run's place among the others, if its workflow reads earlier runs."""
    request = ctx.run.request
    if request.key is not None and ctx.graph.reads_earlier_runs:
        ctx.update_run(previous_of_key=ctx.step.get(LAST_OF_KEY, key_name(request)))
        ctx.step.put(LAST_OF_KEY, key_name(request), ctx.run_id)
    index_time(ctx)


def forget_run(step: Step, run: Run) -> None:
    request = run.request
    if request.key is not None and step.get(LAST_OF_KEY, key_name(request)) == request.run_id:
        step.delete(LAST_OF_KEY, key_name(request))
    for time in run.logical_times:
        if not step.get(RUN_AT, time_key(request.workflow, time)):
            _forget_time(step, request.workflow, time)


def _forget_time(step: Step, workflow: str, time: datetime) -> None:
    days, key = step.get(RUN_DAYS, workflow) or (), f"{workflow}/{time.toordinal()}"
    if time.toordinal() not in days:
        return
    if times := tuple(each for each in step.require(RUN_TIMES, key) if each != time):
        step.put(RUN_TIMES, key, times)
    else:
        step.delete(RUN_TIMES, key)
        step.put(RUN_DAYS, workflow, tuple(day for day in days if day != time.toordinal()))


def index_time(ctx: RunContext) -> None:
    if ctx.run.request.key is not None or not ctx.graph.reads_earlier_runs:
        return
    step, time = ctx.step, ctx.run.request.logical_time
    days, key = step.get(RUN_DAYS, ctx.workflow) or (), f"{ctx.workflow}/{time.toordinal()}"
    if time.toordinal() not in days:
        step.put(RUN_DAYS, ctx.workflow, tuple(sorted((*days, time.toordinal()))))
    step.put(RUN_TIMES, key, tuple(sorted({*(step.get(RUN_TIMES, key) or ()), time})))


def reason_to_wait(ctx: RunContext, address: Address) -> str | None:
    """What the task has to wait for. If there is something, it is woken when that changes."""
    step = ctx.step
    for run in earlier_runs(step, ctx.run):
        run_id = run.request.run_id
        task = step.get(INSTANCES, key_of(run_id, address))
        if task is None and run.state.ended:
            continue  # it never started, or did not have this task
        if task and task.state.is_ok and (run.state.ended or task.generation == run.generation):
            return None
        dependents = step.get(DEPENDENTS, run_id) or frozenset()
        step.put(DEPENDENTS, run_id, dependents | {(ctx.run_id, address.node)})
        # If it is queued behind this run, each would wait for the other. A run of another
        # backfill is left to start in order, unless a repair has sent it to the back of its queue.
        may_be_stuck = run_queue_of(run.request) in (ctx.workflow, run_queue_of(ctx.run.request))
        if run.state is RunState.QUEUED and (may_be_stuck or run.generation):
            do_soon(step, StartQueuedRun(run_id, RUN))
        return (
            f"for its success in the previous run, {run_id}. If it fails or cannot run there, "
            "repair that run, or `mark` the task there as skipped."
        )
    return None


def wake_dependents(step: Step, previous_run_id: str) -> None:
    if dependents := step.get(DEPENDENTS, previous_run_id):
        step.delete(DEPENDENTS, previous_run_id)
        for run_id, node in sorted(dependents):
            do_soon(step, CheckPreviousRun(run_id, Address(node)))


def earlier_runs(step: Step, run: Run) -> Iterator[Run]:
    """The latest first."""
    if run.request.key is None:
        yield from _runs_before(step, run.request.workflow, run.request.logical_time)
    while run.previous_of_key and (previous := step.get(RUNS, run.previous_of_key)):
        yield (run := previous)


def _runs_before(step: Step, workflow: str, time: datetime) -> Iterator[Run]:
    days = step.get(RUN_DAYS, workflow) or ()
    for day in reversed(days[: bisect_right(days, time.toordinal())]):
        moments = step.require(RUN_TIMES, f"{workflow}/{day}")
        for moment in reversed(moments[: bisect_left(moments, time)]):
            run_id = step.get(RUN_AT, time_key(workflow, moment))
            # A coalesced run is found at its earlier ticks too, and must not wait for itself.
            if run_id and (run := step.require(RUNS, run_id)).request.logical_time < time:
                yield run
