"""Classic operators, spelled as they were in Airflow 1.10."""

import os
import sys
from datetime import timedelta

import airflow
from airflow.contrib.sensors.python_sensor import PythonSensor
from airflow.exceptions import AirflowSkipException
from airflow.hooks.base_hook import BaseHook
from airflow.models import BaseOperator, SkipMixin, Variable
from airflow.operators import bash_operator
from airflow.operators.dummy_operator import DummyOperator
from airflow.operators.python_operator import (
    BranchPythonOperator,
    PythonOperator,
    ShortCircuitOperator,
)
from airflow.operators.sqlite_operator import SqliteOperator
from airflow.utils import timezone
from airflow.utils.decorators import apply_defaults
from airflow.utils.helpers import chain
from airflow.utils.state import State
from airflow.utils.trigger_rule import TriggerRule

DAY = timezone.datetime(2025, 1, 1)
DEFAULTS = {
    "start_date": DAY,
    "end_date": DAY,
    "provide_context": True,
    "retry_delay": timedelta(0),
    "sqlite_conn_id": "db",
    "greeting": "hello",
}


class Greet(BaseOperator):
    template_fields = ("whom",)

    @apply_defaults
    def __init__(self, greeting, whom, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.greeting, self.whom = greeting, whom

    def execute(self, context):
        self.xcom_push(context, "greeted", self.whom)
        return f"{self.greeting} {self.whom}"


class SkipAll(BaseOperator, SkipMixin):
    def execute(self, context):
        self.skip(context["dag_run"], context["execution_date"], self.downstream_list)
        return "went on"


def python(name, function, **options):
    return PythonOperator(task_id=name, python_callable=function, provide_context=True, **options)


def skip():
    raise AirflowSkipException


def pull(ti):
    return [
        ti.xcom_pull(key="greeted"),
        ti.xcom_pull(),
        ti.xcom_pull(key="absent"),
        ti.xcom_pull("greet", key="absent", default=5),
        list(ti.xcom_pull(["shell", "nothing", "greet"])),
        ti.xcom_pull("greet", None, "greeted"),
    ]


def look_up(dag, **context):
    try:
        Variable.get("absent")
    except KeyError:
        return [
            Variable.get("absent", default_var="none"),
            BaseHook.get_connection("db").conn_type,
            BaseHook.get_connection("db").get_password() or None,
            dag.schedule_interval,
            dag.concurrency,
            str(dag.following_schedule(context["execution_date"])),
            os.environ["AIRFLOW_CTX_EXECUTION_DATE"],
            context["ti"].operator,
        ]


def failures(dag_run):
    found = sorted(each.task_id for each in dag_run.get_task_instances(state=[State.FAILED]))
    return [found, dag_run.get_task_instance("flaky").state]


with airflow.DAG(
    "classic_values", "Values", "@daily", default_args=DEFAULTS, concurrency=3, default_view="graph"
):
    chain(
        Greet(task_id="greet", whom="{{ prev_ds }}", task_concurrency=1),
        python("nothing", lambda: None),
        bash_operator.BashOperator(
            task_id="shell",
            bash_command="echo {{ execution_date.year }} {{ yesterday_ds }} "
            "{{ macros.ds_add(next_ds, 1) }} {{ ti.xcom_pull(key='greeted') }}",
        ),
        python("pull", pull),
        python("look_up", look_up),
        python("by_name", lambda execution_date, tomorrow_ds: f"{execution_date} {tomorrow_ds}"),
        SqliteOperator(task_id="query", sql="sql/note.sql"),
        python("rows", lambda ti: "|".join(ti.xcom_pull("query")[0])),
    )

with airflow.DAG("classic_states", schedule_interval="@daily", default_args=DEFAULTS):
    left, right = DummyOperator(task_id="left"), DummyOperator(task_id="right")
    BranchPythonOperator(task_id="branch", python_callable=lambda: "left") >> [left, right]
    [left, right] >> DummyOperator(task_id="strict_join")
    [left, right] >> DummyOperator(task_id="join", trigger_rule="none_failed_or_skipped")
    [left, right] >> python("by_member", lambda: 1, trigger_rule=TriggerRule.NONE_FAILED_OR_SKIPPED)
    stop = ShortCircuitOperator(task_id="stop", python_callable=lambda: False)
    stop >> DummyOperator(task_id="stopped") >> DummyOperator(task_id="x", trigger_rule="all_done")
    SkipAll(task_id="skip_all") >> DummyOperator(task_id="all_skipped")
    fails = python("fails", lambda: 1 / 0)
    fails >> DummyOperator(task_id="after_failure")
    fails >> python("regardless", lambda: "ran", trigger_rule="dummy")
    fails >> python("on_failure", lambda: "ran", trigger_rule="one_failed")
    flaky = python("flaky", lambda ti: 1 // (ti.try_number - 1), retries="1")
    exits = python("exits_with_3", lambda: sys.exit(3))
    python("exits_with_0", lambda: sys.exit(0)) >> DummyOperator(task_id="after_exit")
    [fails, flaky, exits] >> python("failures", failures, trigger_rule="all_done")
    python("skips", skip) >> DummyOperator(task_id="after_skip")
    bash_operator.BashOperator(task_id="exit_7", bash_command="exit 7", skip_exit_code=7)
    PythonSensor(task_id="gives_up", python_callable=lambda: False, timeout=0, soft_fail=True)
