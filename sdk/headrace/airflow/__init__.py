"""Airflow's DAG files and operators. Airflow itself is imported only once one is met.

load/            DAG files to specs, at deploy
run/             an operator in a worker. It uses load/ to import the DAG again, and api/
api/             stands in for Airflow's API server while an operator runs
v2/              Airflow 2's spellings and meanings, for the files that are written for it
kind, preload    the runner's entry points
operator_task    @operator, for native workflows
internals        every other use of Airflow's private modules, classes and attributes
the other files  what load/, run/ and api/ share. They import none of the three
"""

from headrace.airflow import home
from headrace.airflow.operator_task import operator

home.isolate_on_import()

__all__ = ["operator"]
