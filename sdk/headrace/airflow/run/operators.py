"""One dispatch of an operator: Airflow executes it, and its outcome becomes a Completion."""

import json
from typing import Any

import msgspec
from airflow.sdk import DAG, Asset, BaseOperator
from airflow.sdk.exceptions import AirflowException

from headrace.airflow import internals, partitions, request_routing
from headrace.airflow.api import dag_runs
from headrace.airflow.api.server import Server
from headrace.airflow.internals import RETURN_KEY, Outcome
from headrace.airflow.load.dag_spec import reports_failure
from headrace.airflow.load.task_graph import is_skipped_with, skippable_by
from headrace.airflow.run import (
    approvals,
    callbacks,
    child_runs,
    dag_cache,
    deferral,
    watched_records,
)
from headrace.airflow.run.virtualenv_proxy import proxying_requests
from headrace.airflow.spec_names import VERSION
from headrace.airflow.times import seconds_until
from headrace.airflow.timetables import asset_name
from headrace.airflow.v2.dialect import written_for
from headrace.execution.call import Call, ClassifiedFailure, Completion
from headrace.execution.context import Fail, Skip
from headrace_model.errors import BadValue
from headrace_model.states import TaskState


def execute(call: Call) -> Completion:
    server, config = Server(call), call.task.config
    if call.stop_deferral:
        return deferral.run_trigger(server, call.stop_deferral)
    with request_routing.handled_by(server.handle):
        server.mask_environment()
        if server.saved.deferral and server.saved.deferral.trigger:  # it began on another runner
            return deferral.hand_over(server)
        if dag_runs.is_native(call):
            return _run(server, _operator_of(call))
        with written_for(config.get(VERSION, 3)), dag_cache.dag_for(call) as dag:
            if config["role"] == "task":
                return _run(server, dag_cache.private_copy(dag.task_dict[config["task"]]))
            if config["role"] == "on_lost":
                callbacks.after_lost_attempt(server, dag.task_dict[config["task"]])
            elif config["role"] == "on_deadline":
                callbacks.after_deadline(server, dag)
            elif config["role"] == "watcher":
                watched_records.update_asset(call.context, dag, config["asset"])
            else:
                callbacks.after_run(server, dag, config["role"])
        return Completion()


def _operator_of(call: Call) -> Any:
    assert call.code
    args, kwargs = call.python_arguments(call.json_arguments())
    with DAG("headrace", params=msgspec.to_builtins(call.context.stored_params)) as dag:
        operator = call.code.function(*args, **kwargs)
    if not isinstance(operator, BaseOperator) or dag.tasks != [operator]:
        raise BadValue(f"An @operator must make and return one new operator, not {operator!r:.80}.")
    dag.dag_id = call.context.workflow
    dag.fileloc = str(call.context.code_dir / call.task.config["file"])  # templates are beside it
    internals.prepare_dag(dag)
    return operator


def _run(server: Server, task: Any) -> Completion:
    saved, attempt = server.saved, server.call.context.attempt
    if saved.started_at is None and deferral.starts_deferred(task):
        instance = server.new_instance(task, attempt)
        saved.started_at = instance.start_date
        saved.deferral = deferral.from_start_trigger(instance)
        return deferral.hand_over(server)
    if again := approvals.to_ask_again(saved.deferral, server.history.answer):
        return Completion(wait=again)
    while True:
        instance = server.new_instance(task, attempt, **_resume_fields(server))
        with proxying_requests(task):
            outcome = internals.run(instance)
        if outcome.state not in ("deferred", "awaiting_input"):
            return _completion_of(server, task, outcome)
        saved.started_at = instance.start_date
        if outcome.state == "awaiting_input":
            saved.deferral = approvals.plan(server, task, outcome.message)
            server.save()
            return Completion(wait=approvals.to_ask(saved.deferral))
        if outcome.message.type == "DeferTask":
            saved.deferral = deferral.from_request(outcome.message, instance)
            return deferral.hand_over(server)
        saved.deferral, child = child_runs.plan(server, outcome.message)
        if child:
            server.save()
            return Completion(wait=child)


def _resume_fields(server: Server) -> dict[str, Any]:
    """The fields that make a task instance resume after its deferral, if it had one."""
    resumption, server.saved.deferral = server.saved.deferral, None
    if resumption is None:
        return {}
    # From here on a lost worker costs an attempt, as the operator's code must not run twice.
    server.save(status=(TaskState.RUNNING, "after its wait"))
    if resumption.method == child_runs.AFTER_CHILD:
        resumption = child_runs.outcome_of_child(server, **resumption.arguments)
    elif resumption.method == approvals.AFTER_ANSWER:
        resumption = approvals.resumption(resumption, server.history.answer)
    return {"next_method": resumption.method, "next_kwargs": resumption.arguments}


def _completion_of(server: Server, task: Any, outcome: Outcome) -> Completion:
    saved, context = server.saved, server.call.context
    if outcome.state == "success":
        result = saved.xcoms.pop(RETURN_KEY, None)
        for key, value in saved.xcoms.items():
            context.set(key, value)
        _emit_outlets(server, outcome.message)
        return Completion(result, chosen=_chosen(task, server.skipped))
    if outcome.state == "up_for_reschedule":
        if not server.has_polled:
            saved.first_poll = server.history.repairs, server.instance.start_date
        saved.polls, saved.xcoms = saved.polls + 1, {}
        server.save()
        return Completion(poll_again_after=round(seconds_until(outcome.message.reschedule_date), 2))
    saved.has_called_back = outcome.state == "failed" and reports_failure(task)
    if saved.xcoms or saved.has_called_back:  # a clean-up may pull what a failed task pushed
        server.save()
    if outcome.state == "skipped":
        raise Skip
    error = outcome.error or AirflowException("The task failed.")
    advice = [text for name, text in server.connection_errors.items() if f"`{name}`" in str(error)]
    if isinstance(error, SystemExit) and error.code in (None, 0):
        advice.append("In Airflow 3, any exit fails a task. Return from it instead.")
    raise ClassifiedFailure(
        error,
        advice=" ".join(advice),
        retryable=outcome.state == "up_for_retry",
        again_after=getattr(outcome.message, "retry_delay_seconds", None),
    )


def _emit_outlets(server: Server, success: Any) -> None:
    """A DAG's plain outlets are in its spec too, and each is updated once."""
    task, seen = server.instance.task, set()
    declared = {each.name for each in task.outlets if isinstance(each, Asset)}
    for event in success.outlet_events or ():
        name, alias = event["dest_asset_key"]["name"], event.get("source_alias_name")
        data, partition = event.get("extra") or None, event.get("partition_key")
        for asset in (name, f"alias:{alias}") if alias else declared & {name}:
            if (key := (asset, partition, json.dumps(data, sort_keys=True))) not in seen:
                seen.add(key)
                _emit(server, asset, data, partition)
    for outlet in task.outlets:
        if isinstance(outlet, Asset) and outlet.name not in {asset for asset, *_ in seen}:
            seen.add((outlet.name, None, "null"))
            _emit(server, asset_name(outlet, task), None, None)


def _emit(server: Server, asset: str, data: Any, key: str | None) -> None:
    context, dag = server.call.context, server.instance.task.dag
    own = dag_runs.partition_of(dag, server.call)
    partition = key = key or (own.key if partitions.is_partitioned(dag) else None)
    if key and (calendar := context.calendar_of(asset)):
        partition = partitions.period_for(key, calendar, own)
    if partition != key:
        data = (data or {}) | {partitions.ORIGINAL_KEY: key}
    context.emit(asset, data, partition)


def _chosen(task: Any, skipped: set[str]) -> tuple[str, ...] | None:
    skippable = skippable_by(task)
    for name in sorted(skipped - skippable):
        if not (skippable and is_skipped_with(task.dag.task_dict[name], skipped)):
            raise Fail(
                f"It skips {name!r}, which only a branch or a short circuit before that task "
                "can. Use @task.branch or @task.short_circuit."
            )
    return tuple(sorted(skippable - skipped)) if skippable else None
