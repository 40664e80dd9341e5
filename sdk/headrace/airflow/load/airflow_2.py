"""What Airflow 3 removed, and what to write instead. It needs no Airflow."""

import re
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
# Each pattern is searched for in the error that the import raised.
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


def removed_key_in(text: str, dag: Any) -> str | None:
    from jinja2 import TemplateError, meta

    if not _REMOVED_KEY.search(text):
        return None
    try:
        names = meta.find_undeclared_variables(dag.get_template_env().parse(text))
    except TemplateError:  # the task will report it, if it ever renders this
        return None
    return min(names & _INSTEAD_OF_CONTEXT_KEY.keys(), default=None)


def removed_key_message(name: str) -> str:
    return f"Airflow 3 has no {name}. Write {_INSTEAD_OF_CONTEXT_KEY[name]} instead."
