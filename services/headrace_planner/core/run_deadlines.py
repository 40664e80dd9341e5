"""Calls `on_deadline` once for each of a run's deadlines by which it has not succeeded."""

from datetime import datetime

from headrace_planner.core import attempts
from headrace_planner.core.run_context import RUN, RunContext
from headrace_planner.core.work_items import MissDeadline


def on_request(ctx: RunContext) -> None:
    if deadlines := ctx.graph.workflow.deadlines:
        ctx.update_run(queued_at=ctx.step.now, deadlines=tuple(range(len(deadlines))))


def arm(ctx: RunContext) -> None:
    """Only in a run that has started, as a queued one has no tasks."""
    if ctx.run.deadlines:
        ctx.set_timer(min(_due(ctx, each) for each in ctx.run.deadlines), MissDeadline, RUN)


def on_timer(ctx: RunContext) -> None:
    missed = [each for each in ctx.run.deadlines if _due(ctx, each) <= ctx.step.now]
    ctx.update_run(deadlines=tuple(each for each in ctx.run.deadlines if each not in missed))
    _call_back(ctx, missed)
    arm(ctx)


def close(ctx: RunContext, *, has_failed: bool) -> None:
    """A run that has failed will miss them all, and need not stay open until then."""
    if remaining := list(ctx.run.deadlines):
        ctx.update_run(deadlines=())
        ctx.cancel_timer(MissDeadline, RUN)
        _call_back(ctx, remaining if has_failed else [])


def _call_back(ctx: RunContext, missed: list[int]) -> None:
    for each in missed:  # the callback is told the time in place of an error
        attempts.run_callback(ctx, RUN, "on_deadline", _due(ctx, each).isoformat(), each)


def _due(ctx: RunContext, index: int) -> datetime:
    deadline, run = ctx.graph.workflow.deadlines[index], ctx.run
    since = run.request.logical_time if deadline.from_logical_time else run.queued_at
    assert since
    return (deadline.from_time or since) + deadline.after
