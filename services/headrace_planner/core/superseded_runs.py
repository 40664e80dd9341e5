"""Keeps a repair from reusing results that a later run of the same work has replaced."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from shlex import quote

from msgspec import Struct

from headrace_events.messages.run_inputs import inputs_of
from headrace_events.processor.step import Step, Table
from headrace_model.address import Address
from headrace_model.periods import Period
from headrace_model.states import RunState, TaskState
from headrace_planner.core.outlets import period_of_run
from headrace_planner.core.run_context import RunContext
from headrace_planner.core.state import Run, digest

# No period of a kind lasts longer, even where a zone has repeated a day.
_LONGEST_DAYS = {"hour": 1 / 12, "day": 2, "week": 8, "month": 32, "year": 367}


class Success(Struct, frozen=True, array_like=True):
    run_id: str
    results_since: datetime
    period: Period | None


# workflow/the digest of the work/the kind of period/its start/its segment
LAST_SUCCESS = Table("last-success", Success)


def why_superseded(ctx: RunContext, params: str) -> str | None:
    """For a repair that reuses results, and runs with these parameters."""
    since, request = ctx.run.results_since, ctx.run.request
    if not (since and (work := _work_of(ctx, params))):
        return None
    others = (each for each in _successes(ctx, work) if each.run_id != ctx.run_id)
    if not (later := next((each for each in others if each.results_since > since), None)):
        return None
    time = request.logical_time.isoformat()
    options = {"--at": None if request.period else time, "--partition": request.partition}
    options["--key"] = request.key
    start = " ".join(f"{flag} {quote(value)}" for flag, value in options.items() if value)
    return (
        f"Run {later.run_id} started later and has succeeded for {later.period or time}. "
        "This one would reuse older results, and could overwrite that run's. If there is still "
        "work to do, start anew with the same parameters and input: "
        f"headrace start {ctx.workflow} {start}"
    )


def _successes(ctx: RunContext, work: str) -> Iterator[Success]:
    """The last for the run's tick, or for each period that overlaps the run's."""
    if (own := period_of_run(ctx.run.request, ctx.graph.workflow)) is None:
        yield from filter(None, [ctx.step.get(LAST_SUCCESS, work)])
        return
    for kind, days in _LONGEST_DAYS.items():
        prefix = f"{work}/{kind}/"
        earliest = _in_order(own.start.timestamp() - days * 86400)
        for _, success in ctx.step.scan(LAST_SUCCESS, prefix, prefix + earliest):
            other = success.period
            assert other
            if other.start >= own.end:
                break
            # A run with no segment may have written all of them.
            shares_segment = own.segment == other.segment or None in (own.segment, other.segment)
            if other.end > own.start and shares_segment:
                yield success


def reuses_results(ctx: RunContext, tasks: frozenset[Address], *, downstream: bool) -> bool:
    """Whether a repair of the ended run may keep the result of a task, an item or a pass."""
    ends, children = {}, defaultdict(list)
    for node in ctx.graph.workflow.root.nodes:
        instance = ctx.instance(Address(node.id))
        ends[node.id] = instance.earlier or instance
        for source in ctx.graph.nodes[node.id].upstream:
            children[source].append(node.id)
    redone = {task.node for task in tasks}
    unvisited = list(redone or (node for node, end in ends.items() if not end.state.is_ok))
    while downstream and unvisited:
        following = set(children[unvisited.pop()]) - redone
        redone |= following
        unvisited += following
    kept = (end for node, end in ends.items() if node not in redone)
    return any(end.state is TaskState.SUCCESS or end.progress for end in kept)


def on_run_end(ctx: RunContext) -> None:
    run, since = ctx.run, ctx.run.results_since
    if run.state is RunState.SUCCESS and since and (row := _work_of(ctx, run.request.params)):
        if period := period_of_run(ctx.run.request, ctx.graph.workflow):
            row += f"/{period.kind}/{_in_order(period.start.timestamp())}/{digest(period.segment)}"
        last = ctx.step.get(LAST_SUCCESS, row)
        if last is None or last.results_since <= since:
            ctx.step.put(LAST_SUCCESS, row, Success(ctx.run_id, since, period))
            ctx.update_run(success_rows=run.success_rows | {row})


def forget_run(step: Step, run: Run) -> None:
    for row in run.success_rows:
        if (last := step.get(LAST_SUCCESS, row)) and last.run_id == run.request.run_id:
            step.delete(LAST_SUCCESS, row)


def _in_order(timestamp: float) -> str:
    """Text that sorts as the times do, before 1970 too."""
    return f"{timestamp + 1e11:012.0f}"


def _work_of(ctx: RunContext, params: str) -> str | None:
    """The same for runs that differ only in their period. None if it has no period or tick."""
    request, workflow = ctx.run.request, ctx.graph.workflow
    if workflow.keeps_own_dates or not (request.period or workflow.trigger.clocks):
        return None
    tick = () if request.period else (request.partition, str(request.logical_time.timestamp()))
    inputs = inputs_of(params, ctx.events(), workflow.trigger)
    return f"{ctx.workflow}/{digest(request.key, *tick, *inputs)}"
