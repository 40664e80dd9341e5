"""Answers from a run's history what a task would ask the planner. Mostly Airflow's ask."""

from headrace_events.messages.task_queries import (
    GetOutputs,
    GetRun,
    Outputs,
    RunView,
    SaveNotes,
    TaskQuery,
)
from headrace_model.errors import UsageError
from headrace_model.spec import Map
from headrace_model.states import TaskState
from headrace_server.debugging.past_inputs import PastInputs, result_of, values_of


async def answer(past: PastInputs, query: TaskQuery) -> object:
    match query:
        case SaveNotes():  # they are for later attempts, and none comes
            return None
        case GetOutputs(task, index):
            found = _outputs(past, task)
            return [each for each in found if index is None or each.index in (None, index)]
        case GetRun(run_id=past.run.run_id, tasks=tasks):
            return await _own_run(past, tasks)
    raise UsageError("The task asks about another run, and `debug` reads only this one.")


def _outputs(past: PastInputs, task: str) -> list[Outputs]:
    """Of each instance. A map with no items is given in their place."""
    if task not in past.graph.nodes:
        return []
    statuses = past.statuses_of(f"{task}[]") or past.statuses_of(task)
    return [
        Outputs(next(iter(it.indexes), None), it.state, it.attempts, result_of(it), values_of(it))
        for it in statuses
    ] or [Outputs(None, TaskState.PENDING, 0)]


async def _own_run(past: PastInputs, tasks: tuple[str, ...] | None) -> RunView:
    if tasks is None:
        nodes = (info.node for info in past.graph.nodes.values() if not info.is_callback)
        tasks = tuple(node.name for node in nodes if not isinstance(node.body, Map))
    return RunView(
        past.run.run_id,
        past.run.state,
        past.run.logical_time,
        started_at=None,
        ended_at=None,
        causes=tuple({event.kind: None for event in await past.events()}),
        tasks={task: [(it.index, it.state) for it in _outputs(past, task)] for task in tasks},
    )
