"""Answers what a running task asks: to save notes, use the cache, or read what others gave."""

import msgspec

from headrace_events.messages.attempts import AttemptAsks, ValuesGiven, ValuesWanted
from headrace_events.messages.task_queries import (
    FindCached,
    GetOutputs,
    GetRun,
    KeepInCache,
    SaveNotes,
    TaskQuery,
    UseCached,
)
from headrace_events.processor.step import Step
from headrace_model.address import Address
from headrace_model.errors import BadValue, suggest
from headrace_model.graph import Graph
from headrace_model.states import TaskState
from headrace_planner.core import airflow, attempts, result_cache
from headrace_planner.core.run_context import Caches, RunContext
from headrace_planner.core.state import RUNS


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
    if isinstance(query, GetRun):  # the asking task may belong to another planner partition
        return airflow.get_run(step, caches, query, asks.about)
    attempt, run = asks.attempt, step.get(RUNS, asks.attempt.run_id)
    ctx = run and RunContext(step, caches, run)
    if not ctx or not attempts.is_current(ctx, attempt.address, attempt.dispatch):
        raise BadValue("This attempt has been superseded.")
    if isinstance(query, SaveNotes):
        _save_notes(ctx, attempt.address, query)
        return None
    if isinstance(query, FindCached):
        return result_cache.find(ctx, attempt.address, query.key)
    if isinstance(query, KeepInCache | UseCached):
        result_cache.note(ctx, attempt.address, query)
        return None
    if isinstance(query, GetOutputs):
        return airflow.get_outputs(ctx, query)
    return airflow.get_previous_run(ctx, query)


def _save_notes(ctx: RunContext, address: Address, query: SaveNotes) -> None:
    notes = ctx.step.pack(msgspec.json.encode(query.notes))
    instance = ctx.update(address, notes=notes, is_idle=query.is_idle)
    if query.status:
        # One dispatch may be deferred many times, and each status needs an id of its own.
        count = instance.status_count + 1
        ctx.update(address, status_count=count, is_polling=False)
        ctx.set_state(address, *query.status, id_suffix=f".{count}")


def give_values(ctx: RunContext, wanted: ValuesWanted) -> None:
    """Answer `context().get`, only from tasks that have ended in any order of events."""
    reader = wanted.attempt.address
    try:
        node = readable_task(ctx.graph, reader.node, wanted.task)
    except BadValue as error:
        given = ValuesGiven(wanted.runner, wanted.request, TaskState.PENDING, error=str(error))
    else:
        source = ctx.instance(ctx.graph.seen_from(reader, node))
        given = ValuesGiven(wanted.runner, wanted.request, source.state, source.values)
    ctx.step.emit(given)


def readable_task(graph: Graph, reader: str, name: str) -> str:
    """The node that `reader` means by this name."""
    readable = {graph.nodes[node].node.name: node for node in graph.ended_before(reader)}
    # Inside a group, its own tasks may be named without the group's prefix.
    groups = graph.nodes[reader].node.name.split(".")[:-1]
    names = [".".join([*groups[:depth], name]) for depth in range(len(groups), -1, -1)]
    if node := next((readable[each] for each in names if each in readable), None):
        return node
    raise BadValue(
        f"{name!r} is not a task that is certain to end before this one starts, so "
        f"reading it would depend on timing. Add an edge from it. "
        f"{suggest(name, readable) if readable else ''}".rstrip()
    )
