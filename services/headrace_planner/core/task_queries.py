"""Answers a running task that asks about its own run or another, and keeps its notes."""

from collections.abc import Iterator

import msgspec

from headrace_events.messages.attempts import AttemptAsks, ValuesGiven
from headrace_events.messages.task_queries import (
    GetOutputs,
    GetPreviousRun,
    GetRun,
    Outputs,
    RunView,
    SaveNotes,
    TaskQuery,
)
from headrace_events.messages.work import Event
from headrace_events.processor.step import Step
from headrace_model.address import Address
from headrace_model.errors import BadValue
from headrace_model.spec import Map
from headrace_model.states import TaskState
from headrace_planner.core import attempts, depends_on_past
from headrace_planner.core.caches import Caches
from headrace_planner.core.run_context import RunContext
from headrace_planner.core.state import INSTANCES, RUN_AT, RUNS, Instance, Run, time_key


def answer(step: Step, caches: Caches, asks: AttemptAsks) -> None:
    query = msgspec.json.Decoder(TaskQuery).decode(step.unpack(asks.enquiry))
    try:
        found = step.pack(msgspec.json.encode(_find(step, caches, asks, query)))
    except BadValue as problem:
        return refuse(step, asks, str(problem))
    return step.emit(ValuesGiven(asks.runner, asks.request, TaskState.RUNNING, found))


def refuse(step: Step, asks: AttemptAsks, reason: str) -> None:
    step.emit(ValuesGiven(asks.runner, asks.request, TaskState.RUNNING, error=reason))


def _find(step: Step, caches: Caches, asks: AttemptAsks, query: TaskQuery) -> object:
    if isinstance(query, GetRun):
        time = query.logical_time
        run_id = step.get(RUN_AT, time_key(asks.about, time)) if time else query.run_id
        run = step.get(RUNS, run_id) if run_id else None
        if run is None or run.request.workflow != asks.about:
            return None
        return _view(RunContext(step, caches, run), query.tasks)
    attempt, run = asks.attempt, step.get(RUNS, asks.attempt.run_id)
    ctx = run and RunContext(step, caches, run)
    if not ctx or not attempts.is_current(ctx, attempt.address, attempt.dispatch):
        raise BadValue("This attempt has been superseded.")
    match query:
        case SaveNotes(notes, is_idle, status):
            packed = step.pack(msgspec.json.encode(notes))
            ctx.update(attempt.address, notes=packed, is_idle=is_idle)
            if status:
                _show(ctx, attempt.address, *status)
            return None
        case GetOutputs(task, index):
            return [
                Outputs(at, each.state, each.attempts, each.result, each.values, each.notes)
                for at, each in _instances(ctx, task, index)
            ]
        case GetPreviousRun(state):
            earlier = depends_on_past.earlier_runs(step, ctx.workflow, ctx.run.request.logical_time)
            last: Run | None = next((it for it in earlier if state in (None, it.state)), None)
            return last and _view(RunContext(step, caches, last), ())


def _show(ctx: RunContext, address: Address, state: TaskState, reason: str) -> None:
    """One dispatch may wait many times, and each status needs an id of its own."""
    status_count = ctx.instance(address).status_count + 1
    ctx.set_state(
        address,
        state,
        reason,
        occasion=f".{status_count}",
        status_count=status_count,
        is_polling=False,
    )


def _view(ctx: RunContext, tasks: tuple[str, ...] | None) -> RunView:
    run, request = ctx.run, ctx.run.request
    if tasks is None:
        nodes = (info.node for info in ctx.graph.nodes.values() if not info.is_callback)
        tasks = tuple(node.name for node in nodes if not isinstance(node.body, Map))
    events = msgspec.json.decode(ctx.step.unpack(request.events), type=list[Event])
    return RunView(
        ctx.run_id,
        run.state,
        request.logical_time,
        run.started_at,
        run.ended_at,
        causes=tuple({event.kind: None for event in events}),
        tasks={task: [(at, it.state) for at, it in _instances(ctx, task)] for task in tasks},
    )


def _instances(
    ctx: RunContext, task: str, index: int | None = None
) -> Iterator[tuple[int | None, Instance]]:
    """Those of a task that is in no more than one map. A map with no items stands for them."""
    nodes = ctx.graph.nodes
    node = f"{task}[]" if f"{task}[]" in nodes else task
    if node not in nodes or nodes[node].depth > 1:
        return
    whole = ctx.instance(Address(nodes[node].owner or node))
    if not nodes[node].depth or not (whole.progress and whole.progress.size):
        yield None, whole
        return
    for at in range(whole.progress.size) if index is None else [index]:
        address = Address(node, (at,))
        # A repair does not go through the items that it keeps, so their rows are older.
        stored = ctx.step.get(INSTANCES, ctx.key(address))
        is_settled = whole.state.ended or (stored and stored.state is TaskState.SUCCESS)
        yield at, stored if stored and is_settled else ctx.instance(address)
