"""Imported once for each runner, which then forks its workers for operators in milliseconds."""

from headrace.airflow import internals
from headrace.airflow.run import operators  # noqa: F401

internals.warm_up()
