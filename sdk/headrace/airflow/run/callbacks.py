"""Callbacks that run as hidden tasks: a DAG's, and those of a task that died too soon."""

import asyncio
import inspect
from datetime import UTC, datetime
from pkgutil import resolve_name
from typing import Any

from airflow.sdk import TaskInstanceState
from airflow.sdk.exceptions import AirflowException

from headrace.airflow import internals
from headrace.airflow.api import dag_runs
from headrace.airflow.api.saved_state import load_state
from headrace.airflow.api.server import Server
from headrace.airflow.load.deadlines import deadlines_of
from headrace_events.messages.task_queries import GetRun


def after_lost_attempt(server: Server, task: Any) -> None:
    """Airflow calls back within the attempt, unless that crashed, was killed or was lost."""
    context = server.call.context
    (outputs,) = server.outputs_of(task.task_id, context.indexes[0] if context.indexes else -1)
    if not load_state(outputs.notes, outputs.attempts, server.call.host).has_called_back:
        values = _context_after(server, task, outputs.attempts, "failed")
        values["exception"] = AirflowException(context.error)
        if task.email_on_failure:
            internals.send_failure_email(server.instance, values)
        _call_all(task.on_failure_callback, values)


def after_run(server: Server, dag: Any, event: str) -> None:
    """With the context of a task that failed, or else of the last."""
    context = server.call.context
    run = server.run_view(GetRun(context.workflow, context.run_id, tasks=None))
    assert run
    failed = [name for name, each in run.tasks.items() if any(s.is_failure for _, s in each)]
    task = dag.task_dict[failed[0]] if failed else dag.leaves[-1]
    instances = server.outputs_of(task.task_id, None)
    instance = next((each for each in instances if each.state.is_failure), instances[-1])
    values = _context_after(server, task, instance.attempts, dag_runs.task_state(instance.state))
    dag_run, has_succeeded = values["dag_run"], event == "on_success"
    dag_run.state = type(dag_run.state)("success" if has_succeeded else "failed")
    dag_run.end_date = server.instance.end_date
    values["reason"] = "success" if has_succeeded else "task_failure" if failed else "timed_out"
    _call_all(getattr(dag, f"{event}_callback"), values)


def after_deadline(server: Server, dag: Any) -> None:
    """With the small context that Airflow gives, which is plain data."""
    context, run = server.call.context, dag_runs.own_run(dag, server.call, server.history)
    alert = dag.deadline[context.indexes[-1]]
    if deadlines_of(dag)[context.indexes[-1]].from_logical_time and not run["logical_date"]:
        return
    run = {
        name: value.isoformat().replace("+00:00", "Z") if isinstance(value, datetime) else value
        for name, value in run.items()
        if name != "consumed_asset_events"
    }
    values = {
        "dag_run": run | {"dag_run_id": context.run_id},
        "deadline": {
            "id": str(server.identity()["id"]),
            "deadline_time": datetime.fromisoformat(str(context.error)),
        },
    }
    callback = resolve_name(alert.callback.path)
    given = {"context": values} if internals.accepts_context(callback) else {}
    result = callback(**alert.callback.kwargs, **given)
    if type(alert.callback).__name__ == "AsyncCallback":
        asyncio.run(_awaited(result))
    elif inspect.isclass(callback) and callable(result):  # a notifier
        result(values)


async def _awaited(result: Any) -> None:
    await result


def _context_after(server: Server, task: Any, attempt: int, state: str | None) -> Any:
    instance = server.new_instance(task, attempt)
    instance.state, instance.end_date = state and TaskInstanceState(state), datetime.now(UTC)
    return instance.get_template_context()


def _call_all(callbacks: Any, values: Any) -> None:
    """Each is called, even if an earlier one fails."""
    errors = []
    for callback in callbacks if isinstance(callbacks, list) else [callbacks]:
        try:
            callback(values)
        except Exception as error:
            errors.append(error)
    if errors:
        raise errors[0]
