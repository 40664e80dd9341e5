"""Keeps a run with old versions of a period's parts from ending after one with newer versions.

A workflow's own queue starts a period's runs in order. A backfill has another queue, and a live
run must not wait for that, so between two queues the newer run replaces the older.
"""

from itertools import takewhile

from headrace_events.messages.runs import CancelRun
from headrace_events.processor.step import Table
from headrace_model.formula import Formula
from headrace_model.triggers import Source, rules_of
from headrace_planner.core.run_context import RunContext
from headrace_planner.core.state import group_of, run_queue_of

UNFINISHED = Table("unfinished-of-period", bool)  # workflow/group/queue/run


def replace_older(ctx: RunContext) -> None:
    step, request = ctx.step, ctx.run.request
    if not _sees_all_parts(ctx):
        return
    period, own = _prefixes(ctx)
    # Not one scan, as the runs of its own queue may be many.
    before = takewhile(lambda row: row[0] < own, step.scan(UNFINISHED, period))
    after = step.scan(UNFINISHED, period, start=f"{own[:-1]}0")  # "0" follows "/"
    why = f"Replaced by run {ctx.run_id}, which has later updates of {request.partition}."
    for key, _ in [*before, *after]:
        step.delete(UNFINISHED, key)
        step.emit(CancelRun(ctx.workflow, key.rpartition("/")[2], why))
    step.put(UNFINISHED, own + ctx.run_id, True)


def forget(ctx: RunContext) -> None:
    if _sees_all_parts(ctx):
        ctx.step.delete(UNFINISHED, _prefixes(ctx)[1] + ctx.run_id)


def _sees_all_parts(ctx: RunContext) -> bool:
    """With `|`, two runs of a period may be about different sides, and both are needed."""
    request, on = ctx.run.request, ctx.graph.workflow.trigger.on
    if not (on and request.partition and request.has_events) or request.by_hand or request.parent:
        return False
    return any(rules_of(leaf).roll_up for leaf in on.leaves()) and not _has_alternatives(on)


def _has_alternatives(formula: Formula[Source]) -> bool:
    return formula.op == "any" or any(map(_has_alternatives, formula.terms))


def _prefixes(ctx: RunContext) -> tuple[str, str]:
    """Of the rows of the run's period, and of those among them that are in the run's queue."""
    period = f"{ctx.workflow}/{group_of(ctx.run.request)}/"
    return period, f"{period}{run_queue_of(ctx.run.request)}/"
