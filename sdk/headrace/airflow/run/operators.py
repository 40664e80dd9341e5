"""One dispatch of an operator: Airflow executes it, and its outcome is put in our terms."""

import json
from typing import Any

import msgspec
from airflow.sdk import DAG, Asset, BaseOperator
from airflow.sdk.exceptions import AirflowException

from headrace.airflow import internals, request_routing
from headrace.airflow.api import dag_runs
from headrace.airflow.api.server import Server
from headrace.airflow.internals import Outcome
from headrace.airflow.load.dag_spec import tells_of_failure
from headrace.airflow.load.task_graph import RETURN_KEY, follows, may_skip
from headrace.airflow.run import callbacks, child_runs, dag_cache
from headrace.airflow.run import deferral as deferring
from headrace.airflow.run.virtualenv_proxy import relaying
from headrace.airflow.times import seconds_until
from headrace.airflow.timetables import asset_name
from headrace.execution.call import Call, ClassifiedFailure, Completion
from headrace.execution.context import Fail, Skip
from headrace_model.errors import BadValue, UsageError
from headrace_model.states import TaskState


def execute(call: Call) -> Completion:
    if call.work.history is None:
        raise UsageError("The planner is too old to run Airflow's operators. Upgrade it.")
    server, config = Server(call, call.work.history), call.task.config
    if call.dismissal:
        return deferring.wait(server, call.dismissal)
    with request_routing.given_by(server):
        server.mask_environment()
        if server.notes.deferral and server.notes.deferral.trigger:  # it began on another runner
            return deferring.leave_worker(server)
        if dag_runs.is_native(call):
            return _run(server, _operator_of(call))
        with dag_cache.borrowing(call) as dag:
            if config["role"] == "task":
                return _run(server, dag_cache.unshared(dag.task_dict[config["task"]]))
            if config["role"] == "on_lost":
                callbacks.after_loss(server, dag.task_dict[config["task"]])
            else:
                callbacks.after_run(server, dag, config["role"])
        return Completion()


def _operator_of(call: Call) -> Any:
    assert call.code
    with DAG("headrace", params=msgspec.to_builtins(call.context.params)) as dag:
        operator = call.code.function(*call.input("args", []), **call.input("kwargs", {}))
    if not isinstance(operator, BaseOperator) or dag.tasks != [operator]:
        raise BadValue(f"An @operator must make and return one new operator, not {operator!r:.80}.")
    dag.dag_id = call.context.workflow
    dag.fileloc = str(call.context.code_dir / call.task.config["file"])  # templates are beside it
    internals.admit(dag)
    return operator


def _run(server: Server, task: Any) -> Completion:
    notes, attempt = server.notes, server.call.context.attempt
    if notes.started_at is None and deferring.starts_deferred(task):
        instance = server.new_instance(task, attempt)
        notes.started_at, notes.deferral = instance.start_date, deferring.at_start(instance)
        return deferring.leave_worker(server)
    while True:
        instance = server.new_instance(task, attempt, **_resuming(server))
        with relaying(task):
            outcome = internals.run(instance)
        if outcome.state != "deferred":
            return _conclude(server, task, outcome)
        notes.started_at = instance.start_date
        if outcome.message.type == "DeferTask":
            notes.deferral = deferring.as_asked(outcome.message, instance)
            return deferring.leave_worker(server)
        notes.deferral, child = child_runs.ask_for(server, outcome.message)
        if child:
            server.keep()
            return Completion(child=child)


def _resuming(server: Server) -> dict[str, Any]:
    """The fields that have an instance go on after its wait, if it has had one."""
    deferral, server.notes.deferral = server.notes.deferral, None
    if deferral is None:
        return {}
    # From here a loss costs an attempt, as the operator's own code is not to run twice.
    server.keep(shows=(TaskState.RUNNING, "after its wait"))
    if deferral.method == child_runs.AFTER_CHILD:
        deferral = child_runs.judge(server, **deferral.arguments)
    return {"next_method": deferral.method, "next_kwargs": deferral.arguments}


def _conclude(server: Server, task: Any, outcome: Outcome) -> Completion:
    notes, context = server.notes, server.call.context
    if outcome.state == "success":
        result = notes.xcoms.pop(RETURN_KEY, None)
        for key, value in notes.xcoms.items():
            context.set(key, value)
        _emit(server, outcome.message)
        return Completion(result, chosen=_chosen(task, server.skipped))
    if outcome.state == "up_for_reschedule":
        if not server.has_polled:
            notes.first_poll = server.history.repairs, server.instance.start_date
        notes.polls, notes.xcoms = notes.polls + 1, {}
        server.keep()
        return Completion(poll_again_after=round(seconds_until(outcome.message.reschedule_date), 2))
    notes.has_called_back = outcome.state == "failed" and tells_of_failure(task)
    if notes.xcoms or notes.has_called_back:  # a clean-up may pull what a failed task pushed
        server.keep()
    if outcome.state == "skipped":
        raise Skip
    error = outcome.error or AirflowException("The task failed.")
    troubles = [text for name, text in server.troubles.items() if f"`{name}`" in str(error)]
    if isinstance(error, SystemExit) and error.code in (None, 0):
        troubles.append("In Airflow 3, any exit fails a task. Return from it instead.")
    raise ClassifiedFailure(
        error,
        advice=" ".join(troubles),
        retryable=outcome.state == "up_for_retry",
        again_after=getattr(outcome.message, "retry_delay_seconds", None),
    )


def _emit(server: Server, success: Any) -> None:
    """A DAG's plain outlets are in its spec too, and each is updated once."""
    context, task, seen = server.call.context, server.instance.task, set()
    declared = {each.name for each in task.outlets if isinstance(each, Asset)}
    for event in success.outlet_events or ():
        name, alias = event["dest_asset_key"]["name"], event.get("source_alias_name")
        data, partition = event.get("extra") or None, event.get("partition_key")
        for asset in (name, f"alias:{alias}") if alias else declared & {name}:
            if (key := (asset, partition, json.dumps(data, sort_keys=True))) not in seen:
                seen.add(key)
                context.emit(asset, data, partition)
    for outlet in task.outlets:
        if isinstance(outlet, Asset) and outlet.name not in {asset for asset, *_ in seen}:
            seen.add((outlet.name, None, "null"))
            context.emit(asset_name(outlet, task))


def _chosen(task: Any, skipped: set[str]) -> tuple[str, ...] | None:
    within_reach = may_skip(task)
    for name in sorted(skipped - within_reach):
        if not (within_reach and follows(task.dag.task_dict[name], skipped)):
            raise Fail(
                f"It skips {name!r}, which only a branch or a short circuit before that task "
                "can. Use @task.branch or @task.short_circuit."
            )
    return tuple(sorted(within_reach - skipped)) if within_reach else None
