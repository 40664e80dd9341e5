"""One dispatch of an operator: Airflow executes it, and its outcome is put in our terms."""

import json
from datetime import UTC, datetime
from typing import Any
from uuid import NAMESPACE_OID, uuid5

import msgspec
from airflow.sdk import DAG, Asset, BaseOperator, TaskInstanceState
from airflow.sdk.exceptions import AirflowException

from headrace.airflow import deferring, pacing, runs, seam, shelf
from headrace.airflow.dags import tells_of_failure
from headrace.airflow.graphs import RETURN_KEY, follows, may_skip
from headrace.airflow.notes import Deferral, notes_in
from headrace.airflow.relay import relaying
from headrace.airflow.schedules import asset_name, plain
from headrace.airflow.seam import Outcome
from headrace.airflow.serving import Server
from headrace.kinds.call import Call, Completion, Judged
from headrace.runtime import Fail, Skip
from headrace_events.enquiries import AboutRun
from headrace_model.errors import BadValue, UsageError


def execute(call: Call) -> Completion:
    if call.work.standing is None:
        raise UsageError("The planner is too old to run Airflow's operators. Upgrade it.")
    server, config = Server(call, call.work.standing), call.task.config
    with seam.serving(server):
        server.mask_environment()
        if runs.is_native(call):
            return _run(server, _operator_of(call))
        with shelf.borrowing(call) as dag:
            if config["role"] == "task":
                return _run(server, shelf.unshared(dag.task_dict[config["task"]]))
            if config["role"] == "on_lost":
                _call_back_if_lost(server, dag.task_dict[config["task"]])
            else:
                _call_back_for_run(server, dag, config["role"])
        return Completion()


def _operator_of(call: Call) -> Any:
    assert call.code
    with DAG("headrace", params=msgspec.to_builtins(call.context.params)) as dag:
        operator = call.code.function(*call.input("args", []), **call.input("kwargs", {}))
    if not isinstance(operator, BaseOperator) or dag.tasks != [operator]:
        raise BadValue(f"An @operator must make and return one new operator, not {operator!r:.80}.")
    dag.dag_id = call.context.workflow
    dag.fileloc = str(call.context.code_dir / call.task.config["file"])  # templates are beside it
    seam.admit(dag)
    return operator


def _instance(server: Server, task: Any, attempt: int, **resuming: Any) -> Any:
    context, standing, notes = server.call.context, server.standing, server.notes
    is_mapped = context.indexes and not runs.is_native(server.call)
    is_first_poll = not notes.first_poll or notes.first_poll[0] != standing.repairs
    server.instance = seam.task_instance(
        task,
        uuid5(NAMESPACE_OID, f"{context.idempotency_key}/{attempt}"),
        runs.own_run(task.dag, server.call, standing),
        context.code_dir,
        try_number=attempt,
        map_index=context.indexes[0] if is_mapped else -1,
        start_date=notes.started_at or datetime.now(UTC),
        max_tries=standing.last_attempt - 1,
        should_retry=attempt < standing.last_attempt,
        task_reschedule_count=0 if is_first_poll else max(notes.polls, 1),
        **resuming,
    )
    return server.instance


def _run(server: Server, task: Any) -> Completion:
    notes, attempt = server.notes, server.call.context.attempt
    while True:
        resuming = {}
        if deferral := notes.deferral:
            fired: Any = deferring.Fired(deferral.method, deferral.arguments)
            if deferral.trigger:
                fired = deferring.poll(deferral, _instance(server, task, attempt))
            if not isinstance(fired, deferring.Fired):
                server.keep(is_idle=True)
                return Completion(poll_again_after=fired)
            notes.deferral, resuming = None, _resumption(fired)
            server.keep()  # the operator's own code is not to run twice
        instance = _instance(server, task, attempt, **resuming)
        with relaying(task):
            outcome = seam.run(instance)
        if outcome.state != "deferred":
            return _conclude(server, task, outcome)
        notes.started_at = instance.start_date
        if server.child:
            server.keep()
            return Completion(child=server.child)
        if notes.deferral is None:
            notes.deferral = _deferral(outcome.message, instance)
            try:
                server.keep(is_idle=True)
            except BadValue:  # Airflow would encrypt them
                pacing.stay(notes.deferral, "its arguments hold a secret or are too large to store")


def _resumption(fired: deferring.Fired) -> dict[str, Any]:
    if (state := getattr(fired.event, "task_instance_state", None)) is None:
        return {"next_method": fired.method, "next_kwargs": fired.arguments}
    ending = {"state": state.value, "xcoms": fired.event.xcoms or {}}
    return {"next_method": seam.TRIGGER_ENDED, "next_kwargs": seam.serialize(ending)}


def _deferral(message: Any, instance: Any) -> Deferral:
    timeout = instance.task.execution_timeout
    deadlines = [
        *([datetime.now(UTC) + message.trigger_timeout] if message.trigger_timeout else ()),
        *([instance.start_date + timeout] if timeout else ()),
    ]
    return Deferral(
        message.next_method,
        message.next_kwargs or {},
        message.classpath,
        message.trigger_kwargs or {},
        plain(min(deadlines, default=None)),
    )


def _conclude(server: Server, task: Any, outcome: Outcome) -> Completion:
    notes, context = server.notes, server.call.context
    if outcome.state == "success":
        result = notes.xcoms.pop(RETURN_KEY, None)
        for key, value in notes.xcoms.items():
            context.set(key, value)
        _emit(server, outcome.message)
        return Completion(result, chosen=_chosen(task, server.skipped))
    if outcome.state == "up_for_reschedule":
        if not notes.first_poll or notes.first_poll[0] != server.standing.repairs:
            notes.first_poll = server.standing.repairs, server.instance.start_date
        notes.polls, notes.xcoms = notes.polls + 1, {}
        server.keep()
        wait = outcome.message.reschedule_date.timestamp() - datetime.now(UTC).timestamp()
        return Completion(poll_again_after=max(round(wait, 2), 0))
    notes.has_called_back = outcome.state == "failed" and tells_of_failure(task)
    if notes.xcoms or notes.has_called_back:  # a clean-up may pull what a failed task pushed
        server.keep()
    if outcome.state == "skipped":
        raise Skip
    error = outcome.error or AirflowException("The task failed.")
    troubles = [text for name, text in server.troubles.items() if f"`{name}`" in str(error)]
    raise Judged(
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


def _call_back_if_lost(server: Server, task: Any) -> None:
    """Airflow calls back within the attempt, unless that crashed, was killed or was lost."""
    context = server.call.context
    (outputs,) = server.outputs_of(task.task_id, context.indexes[0] if context.indexes else -1)
    if not notes_in(outputs.notes, outputs.attempts, server.call.host).has_called_back:
        values = _context_after(server, task, outputs.attempts, "failed")
        values["exception"] = AirflowException(context.error)
        if task.email_on_failure:
            seam.send_failure_email(server.instance, values)
        _call(task.on_failure_callback, values)


def _call_back_for_run(server: Server, dag: Any, event: str) -> None:
    """With the context of a task that failed, or else of the last."""
    context = server.call.context
    run = server.run_view(AboutRun(context.workflow, context.run_id, tasks=None))
    assert run
    failed = [name for name, each in run.tasks.items() if any(s.is_failure for _, s in each)]
    task = dag.task_dict[failed[0]] if failed else dag.leaves[-1]
    ends = server.outputs_of(task.task_id, None)
    end = next((each for each in ends if each.state.is_failure), ends[-1])
    values = _context_after(server, task, end.attempts, runs.task_state(end.state))
    dag_run, has_succeeded = values["dag_run"], event == "on_success"
    dag_run.state = type(dag_run.state)("success" if has_succeeded else "failed")
    dag_run.end_date = server.instance.end_date
    values["reason"] = "success" if has_succeeded else "task_failure" if failed else "timed_out"
    _call(getattr(dag, f"{event}_callback"), values)


def _context_after(server: Server, task: Any, attempt: int, state: str | None) -> Any:
    instance = _instance(server, task, attempt)
    instance.state, instance.end_date = state and TaskInstanceState(state), datetime.now(UTC)
    return instance.get_template_context()


def _call(callbacks: Any, values: Any) -> None:
    """Each has its turn, even if an earlier one fails."""
    errors = []
    for callback in callbacks if isinstance(callbacks, list) else [callbacks]:
        try:
            callback(values)
        except Exception as error:
            errors.append(error)
    if errors:
        raise errors[0]
