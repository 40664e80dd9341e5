"""Airflow's DAG files and operators. Airflow itself is imported only once one is met.

home, seam, relay            Airflow as a library, and the internals of its runner
finding, files               find and import DAG files
dags, graphs, rules, ...     a DAG becomes a spec, or is refused
shelf, modules               a worker finds its DAG again, as the import left it
running, serving, deferring  an operator runs in a worker, and its requests are answered
"""

from headrace.airflow import home
from headrace.airflow.native import operator

home.settle_on_import()

__all__ = ["operator"]
