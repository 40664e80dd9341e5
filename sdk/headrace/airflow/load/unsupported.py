"""What Headrace cannot follow. Each is named with its place and its fix, and never runs."""

import re
from collections.abc import Iterator
from typing import Any

_INSTEAD_OF_CONTEXT_KEY = {
    "execution_date": "logical_date",
    "next_execution_date": "data_interval_end",
    "next_ds": "data_interval_end | ds",
    "next_ds_nodash": "data_interval_end | ds_nodash",
    "prev_execution_date": "data_interval_start",
    "prev_execution_date_success": "prev_data_interval_start_success",
    "prev_ds": "data_interval_start | ds",
    "prev_ds_nodash": "data_interval_start | ds_nodash",
    "yesterday_ds": "macros.ds_add(ds, -1)",
    "yesterday_ds_nodash": "macros.ds_add(ds, -1) | replace('-', '')",
    "tomorrow_ds": "macros.ds_add(ds, 1)",
    "tomorrow_ds_nodash": "macros.ds_add(ds, 1) | replace('-', '')",
    "triggering_dataset_events": "triggering_asset_events",
}
_REMOVED_KEY = re.compile("|".join(_INSTEAD_OF_CONTEXT_KEY))
_STANDARD = "airflow.providers.standard"
# By what Python's own error says.
_INSTEAD_OF_SPELLING = {
    r"'schedule_interval'|'timetable'": "Write schedule=... instead.",
    r"provide_context": "Remove it: the context is always passed.",
    r"'concurrency'": "Write max_active_tasks=... instead.",
    r"task_concurrency": "Write max_active_tis_per_dag=... instead.",
    r"'default_view'|'orientation'|'full_filepath'": "Remove it.",
    r"DummyOperator|operators\.dummy": f"Use EmptyOperator from {_STANDARD}.operators.empty.",
    r"airflow\.datasets|'Dataset\w*' from 'airflow": "Use Asset from airflow.sdk.",
    r"days_ago|airflow\.utils\.dates": "Write a fixed date, such as datetime(2026, 1, 1).",
    r"[Ss]ub[Dd]ag": "Use a TaskGroup.",
    r"airflow\.(operators|sensors)\.\w+_(operator|sensor)'|airflow\.contrib": (
        f"Import it from its provider, such as {_STANDARD}.operators.python."
    ),
    r"apply_defaults": "Remove the decorator.",
}
NO_DATABASE = (
    "Headrace has no Airflow database. Use XComs, Variables, Connections and the task's context, "
    "or headrace.Client for the history of runs."
)
NO_FORMS = "Headrace has no forms for people to fill in. Use approval() in a native workflow."


class Refused(Exception):
    """`subject` is the DAG or task, whose place the loader knows."""

    def __init__(self, subject: Any, message: str) -> None:
        name = getattr(subject, "task_id", None)
        what = f"The task {name!r}" if name else f"The DAG {subject.dag_id!r}"
        super().__init__(f"{what} cannot run here. {message}")
        self.subject = subject


def advice_on(error: BaseException) -> str | None:
    """For an import that failed on something from Airflow 2, or for lack of a provider."""
    if not isinstance(error, TypeError | ImportError | AttributeError):
        return None
    for pattern, fix in _INSTEAD_OF_SPELLING.items():
        if re.search(pattern, str(error)):
            return f"That is Airflow 2, and Headrace runs Airflow 3. {fix}"
    if isinstance(error, ModuleNotFoundError) and "airflow.providers." in str(error):
        return "Install its apache-airflow-providers-* package, or add that to `requirements`."
    return None


def check_dag(dag: Any) -> None:
    for is_used, message in (
        (dag.fail_fast, "fail_fast makes its outcome depend on timing. Remove it."),
        (dag.deadline, "Deadline alerts are not followed. Use dagrun_timeout with a callback."),
        (
            dag.max_consecutive_failed_dag_runs,
            "Nothing pauses it after failures: remove max_consecutive_failed_dag_runs.",
        ),
        (dag.allowed_run_types, "Runs of every type are allowed: remove allowed_run_types."),
    ):
        if is_used:
            raise Refused(dag, message)


def is_a(kind: type, name: str) -> bool:
    """By name, as to import the class would be slow."""
    return any(each.__name__ == name for each in kind.__mro__)


def check_task(task: Any, kind: type) -> None:
    from headrace.airflow.internals import NOTSET  # the loader imports this module without Airflow

    def option(name: str) -> Any:
        value = task.partial_kwargs.get(name) if task.is_mapped else getattr(task, name, None)
        return None if value is NOTSET else value

    triggers = is_a(kind, "TriggerDagRunOperator")
    for is_used, message in (
        (is_a(kind, "HITLOperator"), NO_FORMS),
        (task.wait_for_downstream, "Replace wait_for_downstream with max_active_runs=1."),
        (task.run_as_user, "Tasks run as their runner's user. Replace run_as_user with a queue."),
        (
            task.executor_config,
            "There is no executor to configure. Replace executor_config with a queue whose "
            "runners have what it needs.",
        ),
        (
            triggers and (option("run_after") or option("fail_when_dag_is_paused")),
            "A run starts at once, paused or not. Remove run_after and fail_when_dag_is_paused.",
        ),
        (
            triggers
            and option("trigger_run_id")
            and option("skip_when_already_exists")
            and not option("logical_date"),
            "Runs are told apart by their logical dates, not by trigger_run_id, so it would never "
            "skip. Give it a logical_date.",
        ),
    ):
        if is_used:
            raise Refused(task, message)
    for text in texts([option(name) for name in task.template_fields]):
        if name := _removed_name_in(text, task.dag):
            raise Refused(task, removed_key(name))


def texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from texts(each)


def _removed_name_in(text: str, dag: Any) -> str | None:
    from jinja2 import TemplateError, meta

    if not _REMOVED_KEY.search(text):
        return None
    try:
        names = meta.find_undeclared_variables(dag.get_template_env().parse(text))
    except TemplateError:  # the task meets it too, unless it is never rendered
        return None
    return min(names & _INSTEAD_OF_CONTEXT_KEY.keys(), default=None)


def removed_key(name: str) -> str:
    return f"Airflow 3 has no {name}. Write {_INSTEAD_OF_CONTEXT_KEY[name]} instead."
