"""What to do about an Airflow 2 spelling that cannot run. This needs no Airflow."""

import re
from typing import Any

from headrace.airflow.v2.spellings import CONTEXT_KEYS

_REMOVED_KEY = re.compile("|".join(CONTEXT_KEYS))
_PROVIDER = re.compile(r"airflow\.providers\.(?:(?:apache|microsoft|cncf|common|dbt)\.)?\w+")
_OF_A_PLUGIN = r"name '[A-Z]\w+' from 'airflow\.(operators|sensors|hooks)'"
# Each pattern is searched for in the error that the import raised.
_INSTEAD = {
    r"[Ss]ub[Dd]ag": "Sub-DAGs cannot run here. Use a TaskGroup.",
    r"'BigQuery(ExecuteQuery)?Operator'": "Its provider removed it. Use BigQueryInsertJobOperator.",
    r"'BigQueryCreate(Empty|External)TableOperator'": (
        "Its provider removed it. Use BigQueryCreateTableOperator."
    ),
    r"'DataprocSubmit\w+JobOperator'": "Its provider removed it. Use DataprocSubmitJobOperator.",
    r"'DataflowCreate(Java|Python)JobOperator'": (
        "Its provider removed it. Use BeamRunJavaPipelineOperator or BeamRunPythonPipelineOperator."
    ),
    r"'\w+(Deferrable|Async)(Operator|Sensor)'": (
        "Its provider removed it. Use the ordinary one, with deferrable=True."
    ),
    r"s3_to_snowflake": "Its provider removed it. Use CopyFromExternalStageToSnowflakeOperator.",
    r"SqlToSlackOperator|snowflake_to_slack": (
        "Its provider removed it. Use SqlToSlackWebhookOperator."
    ),
    r"(?s)Slack.*'(webhook_)?token'": (
        "Its provider removed that argument. Put the token in the connection's password."
    ),
    r"argument 'task_concurrency'": "In partial(), write max_active_tis_per_dag=... instead.",
    r"'xcom_push'": "That is Airflow 1. Write do_xcom_push=... instead.",
    _OF_A_PLUGIN: "That is Airflow 1. Import it from the module that defines it.",
    r"from 'airflow\.utils\.dates'": "Airflow 3 removed it. Use pendulum or croniter.",
}


def advice_on(error: BaseException) -> str | None:
    """For an import that failed on something from Airflow 2, or for lack of a provider."""
    if not isinstance(error, TypeError | ImportError | AttributeError):
        return None
    for pattern, fix in _INSTEAD.items():
        if re.search(pattern, str(error)):
            return fix
    missing = error.name or "" if isinstance(error, ImportError) else ""
    if missing.startswith("airflow.providers.") and (provider := _PROVIDER.match(missing)):
        package = "apache-" + re.sub("[._]", "-", provider[0])
        if isinstance(error, ModuleNotFoundError) and missing == provider[0]:
            is_family = _PROVIDER.fullmatch(f"{missing}.any")
            return f"Install {package}{'-*' if is_family else ''}, or add it to `requirements`."
        return (
            f"{package} is installed, but this version has no such name. If the file is for "
            "Airflow 2, the provider's changelog says what replaced it."
        )
    if missing.startswith("airflow."):
        return "Airflow 3 has no such name, and Headrace does not supply it for Airflow 2 files."
    return None


def removed_key_in(text: str, dag: Any) -> str | None:
    from jinja2 import TemplateError, meta

    if not _REMOVED_KEY.search(text):
        return None
    try:
        names = meta.find_undeclared_variables(dag.get_template_env().parse(text))
    except TemplateError:  # the task will report it, if it ever renders this
        return None
    return min(names & CONTEXT_KEYS.keys(), default=None)


def removed_key_message(name: str) -> str:
    return (
        f"It is read as Airflow 3, which has no {name}. Write {CONTEXT_KEYS[name]} instead. For "
        "Airflow 2, import nothing from airflow.sdk, and set airflow_version = 2."
    )
