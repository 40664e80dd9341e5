"""Imported once for each runner, which then forks its workers for operators in milliseconds."""

from headrace.airflow import running, seam  # noqa: F401

seam.warm_up()
