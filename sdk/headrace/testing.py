"""Run a workflow inside a test, with chosen tasks replaced and time skipped."""

from headrace_testing.airflow_dags import load_dags
from headrace_testing.databricks_jobs import load_jobs
from headrace_testing.entry_point import run
from headrace_testing.results import Run, Update
from headrace_testing.simulation import NeverEnds

__all__ = ["NeverEnds", "Run", "Update", "load_dags", "load_jobs", "run"]
