"""Run a workflow inside a test, with chosen tasks replaced and time skipped."""

from headrace_testing.airflow_dags import load_dags
from headrace_testing.databricks_jobs import load_jobs
from headrace_testing.entry_point import feed, run
from headrace_testing.fed_events import event
from headrace_testing.results import Fed, Run, Update
from headrace_testing.simulation import NeverEnds
from headrace_testing.task_context import context

__all__ = [
    "Fed",
    "NeverEnds",
    "Run",
    "Update",
    "context",
    "event",
    "feed",
    "load_dags",
    "load_jobs",
    "run",
]
