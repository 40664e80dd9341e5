"""Executes an Airflow operator: a DAG's task or callback, or what an @operator returns."""

from headrace.airflow import home
from headrace.extras import importing
from headrace.kinds.call import Call, Completion


def execute(call: Call) -> Completion:
    if call.dismissal is None:  # a wait's process is settled, and others share its environment
        home.settle()
    with importing("airflow"):
        from headrace.airflow import running
    return running.execute(call)
