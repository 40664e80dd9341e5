"""`depends_on_past`: a task waits until it has ended well in the workflow's previous run."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from datetime import datetime

from headrace_events.processor.step import SOON, Step
from headrace_model.address import Address
from headrace_model.states import RunState, TaskState
from headrace_planner.core.run_context import RUN, RunContext, timer_name
from headrace_planner.core.state import (
    DAYS,
    FOLLOWERS,
    INSTANCES,
    MOMENTS,
    RUN_AT,
    RUNS,
    Run,
    key_of,
    run_queue_of,
    time_key,
)
from headrace_planner.core.work_items import CheckPreviousRun, StartQueuedRun, WorkItem


def note_run(ctx: RunContext) -> None:
    """Index a run by logical time, if its workflow will need to look back."""
    if not ctx.graph.reads_earlier_runs:
        return
    step, time = ctx.step, ctx.run.request.logical_time
    days, key = step.get(DAYS, ctx.workflow) or (), f"{ctx.workflow}/{time.toordinal()}"
    if time.toordinal() not in days:
        step.put(DAYS, ctx.workflow, tuple(sorted((*days, time.toordinal()))))
    step.put(MOMENTS, key, tuple(sorted({*(step.get(MOMENTS, key) or ()), time})))


def obstacle(ctx: RunContext, address: Address) -> str | None:
    """What the task has to wait for. If there is something, it is woken when that changes."""
    step = ctx.step
    for run in earlier_runs(step, ctx.workflow, ctx.run.request.logical_time):
        run_id = run.request.run_id
        task = step.get(INSTANCES, key_of(run_id, address))
        if task is None and run.state.ended:
            continue  # it never started, or did not have this task
        is_final = task and (run.state.ended or task.generation == run.generation)
        if is_final and task and task.state in (TaskState.SUCCESS, TaskState.SKIPPED):
            return None
        followers = step.get(FOLLOWERS, run_id) or frozenset()
        step.put(FOLLOWERS, run_id, followers | {(ctx.run_id, address.node)})
        # It may be queued behind this very run. Another backfill gets there in its own time,
        # except by a repair, which goes to the back of its line.
        is_in_reach = run_queue_of(run.request) in (ctx.workflow, run_queue_of(ctx.run.request))
        if run.state is RunState.QUEUED and (is_in_reach or run.generation):
            _soon(step, StartQueuedRun(run_id, RUN))
        return f"for its success in the previous run, {run_id}. If it fails there, repair that."
    return None


def wake_followers(step: Step, followed: str) -> None:
    if followers := step.get(FOLLOWERS, followed):
        step.delete(FOLLOWERS, followed)
        for run_id, node in sorted(followers):
            _soon(step, CheckPreviousRun(run_id, Address(node)))


def _soon(step: Step, work: WorkItem) -> None:
    step.set_timer(timer_name(work), SOON, work)


def earlier_runs(step: Step, workflow: str, time: datetime) -> Iterator[Run]:
    days = step.get(DAYS, workflow) or ()
    for day in reversed(days[: bisect_right(days, time.toordinal())]):
        moments = step.require(MOMENTS, f"{workflow}/{day}")
        for moment in reversed(moments[: bisect_left(moments, time)]):
            run_id = step.get(RUN_AT, time_key(workflow, moment))
            # A coalesced run is found at its earlier ticks too, and is not its own past.
            if run_id and (run := step.require(RUNS, run_id)).request.logical_time < time:
                yield run
