"""Refuses the options of a DAG or task that Headrace cannot honour, and says what to use."""

from typing import Any

from headrace.airflow import internals
from headrace.airflow.errors import Unsupported
from headrace.airflow.load.airflow_2 import removed_key_in, removed_key_message
from headrace.airflow.secret_detection import strings_in
from headrace.airflow.v2.versions import is_v2


def check_dag(dag: Any) -> None:
    for is_used, message in (
        (dag.fail_fast, "fail_fast makes its outcome depend on timing. Remove it."),
        (
            dag.max_consecutive_failed_dag_runs,
            "Nothing pauses it after failures: remove max_consecutive_failed_dag_runs.",
        ),
        (dag.allowed_run_types, "Runs of every type are allowed: remove allowed_run_types."),
    ):
        if is_used:
            raise Unsupported(dag, message)


def check_task(task: Any) -> None:
    def option(name: str) -> Any:
        if task.is_mapped:
            return internals.if_set(internals.fields_of(task).get(name))
        return internals.if_set(getattr(task, name, None))

    starts_dag = internals.is_a(task, "TriggerDagRunOperator")
    for is_used, message in (
        (task.wait_for_downstream, "Replace wait_for_downstream with max_active_runs=1."),
        (task.run_as_user, "Tasks run as their runner's user. Replace run_as_user with a queue."),
        (
            starts_dag and (option("run_after") or option("fail_when_dag_is_paused")),
            "A run starts at once, paused or not. Remove run_after and fail_when_dag_is_paused.",
        ),
        (
            starts_dag
            and option("trigger_run_id")
            and option("skip_when_already_exists")
            and not option("logical_date"),
            "Runs are told apart by their logical dates, not by trigger_run_id, so it would never "
            "skip. Give it a logical_date.",
        ),
    ):
        if is_used:
            raise Unsupported(task, message)
    for text in strings_in([option(name) for name in task.template_fields]):
        if not is_v2(task.dag) and (name := removed_key_in(text, task.dag)):
            raise Unsupported(task, removed_key_message(name))
