"""Airflow's DAG files and operators. Airflow itself is imported only once one is met.

home, logs, seam              Airflow as a library. Only `seam` touches its internals
finding, files, loading       find and import DAG files
dags, graphs, rules, ...      a DAG becomes a spec, or is refused
shelf, modules                a worker finds its DAG again, as the import left it
running, callbacks            an operator runs in a worker
deferring, children, endings  it waits with no slot, for a trigger or a run
answers, serving, xcoms, ...  its requests are answered
"""

from headrace.airflow import home
from headrace.airflow.operator_task import operator

home.settle_on_import()

__all__ = ["operator"]
