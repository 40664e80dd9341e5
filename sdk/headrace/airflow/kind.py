"""Executes an Airflow operator: a DAG's task or callback, or what an @operator returns."""

from headrace.airflow import home
from headrace.execution.call import Call, Completion
from headrace.extras import importing


def execute(call: Call) -> Completion:
    if call.stop_deferral is None:  # a shared worker is set up already, and shares its environment
        home.isolate()
    with importing("airflow"):
        from headrace.airflow.run import operators
    return operators.execute(call)
