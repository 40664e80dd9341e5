"""The TaskFlow style, with mapping, groups and datasets."""

import pendulum
from airflow.datasets import Dataset
from airflow.decorators import dag, task, task_group
from airflow.operators.dummy import DummyOperator
from airflow.operators.python import get_current_context

DAY = pendulum.datetime(2025, 1, 1)


@dag(schedule="@weekly", start_date=DAY, end_date=DAY.add(days=7))
def taskflow_values():
    @task(multiple_outputs=True)
    def extract(execution_date, next_ds=None):
        return {"day": execution_date.day, "until": next_ds}

    @task
    def load(day, until, partition_key="dt"):
        return f"{day} {until} {partition_key} {get_current_context()['prev_ds']}"

    @task
    def double(x):
        return x * 2

    @task(outlets=[Dataset("postgres://warehouse/totals")])
    def total(xs, ti):
        return [sum(xs), list(ti.xcom_pull("one")), ti.xcom_pull("double", map_indexes=1)]

    @task_group
    def each(x):
        return double.override(task_id="again")(double.override(task_id="first")(x))

    found = extract()
    load(found["day"], found["until"])
    double.override(task_id="one").expand(x=[4]) >> total(double.expand(x=[1, 2]))
    task(task_id="gather")(lambda xs: list(xs))(each.expand(x=[3]))


@dag(schedule_interval="@daily", start_date=DAY, end_date=DAY)
def taskflow_states():
    @task.branch
    def choose(tomorrow_ds):
        return "new_year" if tomorrow_ds == "2025-01-02" else "other_day"

    @task
    def divide(by):
        return 6 // by

    @task.short_circuit
    def is_wanted():
        return False

    days = [DummyOperator(task_id="new_year"), DummyOperator(task_id="other_day")]
    choose() >> days >> divide.override(task_id="join", trigger_rule="none_failed_or_skipped")(2)
    parts = divide.expand(by=[1, 0])
    parts >> DummyOperator(task_id="after_failure")
    parts >> divide.override(task_id="tidy", trigger_rule="all_done")(3)
    divide.override(task_id="no_items").expand(by=[]) >> DummyOperator(task_id="after_no_items")
    is_wanted() >> DummyOperator(task_id="unwanted")


taskflow_values()
taskflow_states()
