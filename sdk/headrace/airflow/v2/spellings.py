"""What Airflow 3 and its providers renamed or removed. This needs no Airflow."""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

_SDK, _PROVIDERS, _STANDARD = "airflow.sdk", "airflow.providers", "airflow.providers.standard"
_OWN, _SQL = f"{__package__}.replacements", f"{__package__}.sql_operators"
_AWS, _PODS = f"{_PROVIDERS}.amazon.aws", f"{_PROVIDERS}.cncf.kubernetes"
_DEFINITIONS, _SHARED = f"{_SDK}.definitions", f"{_SDK}._shared"


class SqlOperator(NamedTuple):
    """A removed operator that was SQLExecuteQueryOperator with other names for its arguments."""

    module: str  # below airflow.providers
    database: str  # as in `postgres_conn_id` and `postgres_default`
    hook_arguments: tuple[str, ...] = ()


SQL_OPERATORS = {
    "DrillOperator": SqlOperator("apache.drill.operators.drill", "drill"),
    "JdbcOperator": SqlOperator("jdbc.operators.jdbc", "jdbc"),
    "MsSqlOperator": SqlOperator("microsoft.mssql.operators.mssql", "mssql"),
    "MySqlOperator": SqlOperator("mysql.operators.mysql", "mysql"),
    "OracleOperator": SqlOperator("oracle.operators.oracle", "oracle"),
    "PostgresOperator": SqlOperator(
        "postgres.operators.postgres", "postgres", ("runtime_parameters",)
    ),
    "RedshiftSQLOperator": SqlOperator("amazon.aws.operators.redshift_sql", "redshift"),
    "SnowflakeOperator": SqlOperator(
        "snowflake.operators.snowflake",
        "snowflake",
        ("warehouse", "database", "role", "schema", "authenticator", "session_parameters"),
    ),
    "SqliteOperator": SqlOperator("sqlite.operators.sqlite", "sqlite"),
    "TrinoOperator": SqlOperator("trino.operators.trino", "trino"),
    "VerticaOperator": SqlOperator("vertica.operators.vertica", "vertica"),
}

# An old module, a module that has some of its names now, and those names. `A=B` was A and is B.
# The modules that Airflow 2.11 itself only forwards are in forwarded.json.
_MOVED = (
    ("airflow.datasets", _SDK, "Dataset=Asset DatasetAlias=AssetAlias"),
    ("airflow.datasets", _SDK, "DatasetAll=AssetAll DatasetAny=AssetAny"),
    ("airflow.datasets.metadata", _SDK, "Metadata"),
    ("airflow.timetables.datasets", _SDK, "DatasetOrTimeSchedule=AssetOrTimeSchedule"),
    ("airflow.models.baseoperator", _SDK, "BaseOperatorLink"),
    ("airflow.models.dag", f"{_DEFINITIONS}._internal.contextmanager", "DagContext"),
    ("airflow.models.mappedoperator", f"{_DEFINITIONS}.mappedoperator", "MappedOperator"),
    ("airflow.models.param", f"{_DEFINITIONS}.param", "DagParam"),
    ("airflow.models.taskmixin", f"{_DEFINITIONS}._internal.mixins", "TaskMixin=DependencyMixin"),
    ("airflow.models.xcom_arg", f"{_DEFINITIONS}.xcom_arg", "MapXComArg PlainXComArg"),
    ("airflow.decorators.python", f"{_STANDARD}.decorators.python", "python_task"),
    ("airflow.hooks.dbapi", f"{_PROVIDERS}.common.sql.hooks.sql", "DbApiHook"),
    ("airflow.hooks.subprocess", f"{_STANDARD}.hooks.subprocess", "SubprocessResult"),
    ("airflow.kubernetes.secret", f"{_PODS}.secret", "Secret"),
    ("airflow.kubernetes.kube_client", f"{_PODS}.kube_client", "get_kube_client"),
    ("airflow.operators.python", _SDK, "task"),
    ("airflow.operators.python", f"{_DEFINITIONS}.context", "Context"),
    (
        "airflow.operators.trigger_dagrun",
        f"{_STANDARD}.operators.trigger_dagrun",
        "TriggerDagRunLink",
    ),
    ("airflow.sensors.external_task", "", "ExternalTaskSensorLink=ExternalDagLink"),
    ("airflow.utils.dag_parsing_context", _SDK, "get_parsing_context"),
    ("airflow.utils.edgemodifier", _SDK, "EdgeModifier"),
    ("airflow.utils.file", "tempfile", "TemporaryDirectory"),
    ("airflow.utils.log.secrets_masker", f"{_SDK}.log", "mask_secret"),
    ("airflow.utils.log.secrets_masker", f"{_SHARED}.secrets_masker", "redact"),
    ("airflow.utils.module_loading", f"{_SHARED}.module_loading", "import_string qualname"),
    ("airflow.utils.operator_helpers", f"{_SDK}.execution_time.context", "context_to_airflow_vars"),
    ("airflow.utils.task_group", f"{_DEFINITIONS}.taskgroup", "MappedTaskGroup"),
    ("airflow.utils.template", _SDK, "literal"),
    ("airflow.utils.timezone", f"{_SHARED}.timezones.timezone", "is_localized is_naive make_aware"),
    ("airflow.utils.timezone", f"{_SHARED}.timezones.timezone", "parse_timezone td_format"),
    ("airflow.utils.weekday", f"{_STANDARD}.utils.weekday", "WeekDay"),
    ("airflow.utils.helpers", _SDK, "chain cross_downstream"),
    ("airflow.utils.dates", _OWN, "days_ago parse_execution_date"),
    ("airflow.utils.dates", "datetime", "datetime timedelta"),
    ("airflow.utils.dates", _SDK, "timezone"),
    ("airflow.utils.decorators", _OWN, "apply_defaults"),
    (f"{_PROVIDERS}.http.operators.http", "", "SimpleHttpOperator=HttpOperator"),
    (f"{_PODS}.operators.kubernetes_pod", f"{_PODS}.operators.pod", "KubernetesPodOperator"),
    (f"{_AWS}.operators.ecs", "", "EcsOperator=EcsRunTaskOperator ECSOperator=EcsRunTaskOperator"),
    (
        f"{_AWS}.operators.lambda_function",
        "",
        "AwsLambdaInvokeFunctionOperator=LambdaInvokeFunctionOperator",
    ),
    (
        f"{_AWS}.operators.aws_lambda",
        f"{_AWS}.operators.lambda_function",
        "AwsLambdaInvokeFunctionOperator",
    ),
    (
        f"{_AWS}.operators.s3_bucket",
        f"{_AWS}.operators.s3",
        "S3CreateBucketOperator S3DeleteBucketOperator",
    ),
    (f"{_AWS}.operators.s3_file_transform", f"{_AWS}.operators.s3", "S3FileTransformOperator"),
    (f"{_AWS}.sensors.s3_key", f"{_AWS}.sensors.s3", "S3KeySensor"),
    *((f"{_PROVIDERS}.{each.module}", _SQL, name) for name, each in SQL_OPERATORS.items()),
)

# By class, each old argument's new name, or None if it has no effect any more.
RENAMED_ARGUMENTS: dict[str, dict[str, str | None]] = {
    f"{_SDK}.bases.operator.BaseOperator": {
        "provide_context": None,
        "task_concurrency": "max_active_tis_per_dag",
    },
    f"{_SDK}.definitions.timetables.assets.AssetOrTimeSchedule": {"datasets": "assets"},
    f"{_STANDARD}.operators.bash.BashOperator": {"skip_exit_code": "skip_on_exit_code"},
    f"{_STANDARD}.operators.datetime.BranchDateTimeOperator": {
        "use_task_execution_date": "use_task_logical_date"
    },
    f"{_STANDARD}.operators.python._BasePythonVirtualenvOperator": {"use_dill": "serializer"},
    f"{_STANDARD}.operators.trigger_dagrun.TriggerDagRunOperator": {
        "execution_date": "logical_date"
    },
    f"{_STANDARD}.operators.weekday.BranchDayOfWeekOperator": {
        "use_task_execution_day": "use_task_logical_date"
    },
    f"{_STANDARD}.sensors.external_task.ExternalTaskMarker": {"execution_date": "logical_date"},
    f"{_STANDARD}.sensors.weekday.DayOfWeekSensor": {
        "use_task_execution_day": "use_task_logical_date"
    },
    f"{_AWS}.operators.athena.AthenaOperator": {"max_tries": "max_polling_attempts"},
    f"{_AWS}.operators.batch.BatchOperator": {"overrides": "container_overrides"},
    f"{_AWS}.transfers.gcs_to_s3.GCSToS3Operator": {"bucket": "gcs_bucket"},
    f"{_AWS}.transfers.s3_to_sftp.S3ToSFTPOperator": {"s3_conn_id": "aws_conn_id"},
    f"{_PROVIDERS}.docker.operators.docker.DockerOperator": {"skip_exit_code": "skip_on_exit_code"},
    f"{_PROVIDERS}.slack.operators.slack_webhook.SlackWebhookOperator": {
        "http_conn_id": "slack_webhook_conn_id"
    },
    f"{_PROVIDERS}.ssh.operators.ssh.SSHOperator": {"timeout": "cmd_timeout"},
}
# The same, for arguments that Airflow 3 takes with another meaning.
REDEFINED_ARGUMENTS: dict[str, dict[str, str | None]] = {
    f"{_PROVIDERS}.postgres.hooks.postgres.PostgresHook": {"schema": "database"},
}
# By argument of those classes, each old value's new one.
RENAMED_VALUES: dict[str, dict[Any, Any]] = {
    "trigger_rule": {"none_failed_or_skipped": "none_failed_min_one_success", "dummy": "always"},
    "serializer": {True: "dill", False: None},
    "auto_remove": {True: "success", False: "never"},
}
DAG_ARGUMENTS: dict[str, str | None] = {
    "schedule_interval": "schedule",
    "timetable": "schedule",
    "concurrency": "max_active_tasks",
    "fail_stop": "fail_fast",
    "default_view": None,
    "orientation": None,
    "full_filepath": None,
}
# By enumeration, each old member's value.
_RULES = {name.upper(): new for name, new in RENAMED_VALUES["trigger_rule"].items()}
MEMBERS = {
    "airflow.task.trigger_rule.TriggerRule": _RULES,
    "airflow.utils.types.DagRunType": {"DATASET_TRIGGERED": "dataset_triggered"},
}

# The keys that Airflow 3 removed from a task's context, and what it has in their place.
CONTEXT_KEYS = {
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
# Keys that it added, which an older function may have as the names of its own parameters.
NEW_CONTEXT_KEYS = ("partition_key", "partition_date")


@cache
def _forwarded() -> list[list[str]]:
    rows: list[list[str]] = json.loads(Path(__file__).with_name("forwarded.json").read_bytes())
    return rows


@cache
def forwarded_modules() -> frozenset[str]:
    return frozenset(module for module, *_ in _forwarded())


@cache
def moved_names() -> Mapping[str, Mapping[str, str]]:
    """By old module and name, the dotted name to use. That may be an old one too."""
    moved: dict[str, dict[str, str]] = {}
    for old_module, module, names in (*_forwarded(), *_MOVED):
        for old, _, new in (name.partition("=") for name in names.split()):
            moved.setdefault(old_module, {})[old] = f"{module or old_module}.{new or old}"
    return moved


def newest_name(dotted: str) -> str:
    """Where a name is now, which is the same place if it has not moved."""
    module, _, name = dotted.rpartition(".")
    target = moved_names().get(module, {}).get(name)
    return newest_name(target) if target else dotted
