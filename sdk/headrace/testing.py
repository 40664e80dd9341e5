"""Run a workflow inside a test, with chosen tasks replaced and time skipped."""

from headrace_testing.dags import load_dags
from headrace_testing.jobs import load_jobs
from headrace_testing.runs import Run, Update
from headrace_testing.simulation import NeverEnds
from headrace_testing.starting import run

__all__ = ["NeverEnds", "Run", "Update", "load_dags", "load_jobs", "run"]
