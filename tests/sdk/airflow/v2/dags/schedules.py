"""Schedules around both of a year's clock changes, half in each of Airflow 2's styles."""

from datetime import timedelta

import pendulum
from airflow import DAG
from airflow.decorators import dag, task
from airflow.operators.python_operator import PythonOperator

KEYS = (
    *("execution_date", "logical_date", "data_interval_start", "data_interval_end", "ds", "ts"),
    *("prev_execution_date", "next_execution_date", "prev_ds", "next_ds", "prev_ds_nodash"),
    *("next_ds_nodash", "yesterday_ds", "tomorrow_ds", "yesterday_ds_nodash", "tomorrow_ds_nodash"),
    "prev_execution_date_success",
)
CHANGES = {
    "spring": pendulum.datetime(2025, 3, 30, 1, tz="UTC").in_timezone("Europe/Berlin"),
    "autumn": pendulum.datetime(2025, 10, 26, 1, tz="UTC").in_timezone("Europe/Berlin"),
    "santiago": pendulum.datetime(2025, 9, 7, 4, tz="UTC").in_timezone("America/Santiago"),
}
# Each with the hours for which it runs before the change, and after it.
SCHEDULES = {
    "daily": ("@daily", 40),
    "in_the_changed_hour": ("30 2 * * *", 40),
    "every_other_hour": ("0 */2 * * *", 4),
    "some_hours": ("15 1-3 * * *", 4),
    "hourly": ("30 * * * *", 2),
    "interval": (timedelta(hours=24), 40),
    "once": ("@once", 1),
}


def dates(**context):
    run = context["dag_run"]
    return {key: str(context[key]) for key in KEYS} | {
        "own": f"{context['ti'].execution_date} {run.execution_date}",
        "cause": [run.run_type == "scheduled", run.external_trigger],
    }


def classic(name, **options):
    with DAG(name, **options):
        PythonOperator(task_id="dates", python_callable=dates, provide_context=True)


def taskflow(name, **options):
    dag(dag_id=name, **options)(lambda: task(dates)())()


for season, change in CHANGES.items():
    for number, (name, (schedule, hours)) in enumerate(SCHEDULES.items()):
        if season != "santiago" or name == "daily":  # there it skips midnight
            (classic, taskflow)[(number + (season == "autumn")) % 2](
                f"{season}_{name}",
                schedule_interval=schedule,
                start_date=change.subtract(hours=hours),
                end_date=change.add(hours=hours),
            )

JANUARY = {
    "start_date": pendulum.datetime(2025, 1, 1, 6),
    "end_date": pendulum.datetime(2025, 1, 3),
}
classic("default_schedule", default_args=JANUARY)
taskflow("default_schedule_in_taskflow", **JANUARY)
classic("by_hand_with_interval", start_date=JANUARY["start_date"])
taskflow("by_hand_with_cron", schedule_interval="0 6 * * *", start_date=JANUARY["start_date"])
