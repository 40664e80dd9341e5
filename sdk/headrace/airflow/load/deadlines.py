"""A DAG's deadline alerts, as the deadlines of its runs."""

from datetime import timedelta
from typing import Any

from headrace.airflow import internals
from headrace.airflow.errors import Unsupported
from headrace.airflow.times import plain_duration
from headrace_model.spec import RunDeadline


def deadlines_of(dag: Any) -> tuple[RunDeadline, ...]:
    return tuple(_deadline(alert, dag) for alert in dag.deadline or ())


def _deadline(alert: Any, dag: Any) -> RunDeadline:
    if not isinstance(alert.interval, timedelta):
        raise Unsupported(dag, "Give its DeadlineAlert a timedelta as the interval.")
    after = plain_duration(alert.interval)
    match type(alert.reference).__name__:
        case "DagRunQueuedAtDeadline":
            return RunDeadline(after)
        case "DagRunLogicalDateDeadline":
            return RunDeadline(after, from_logical_time=True)
        case "FixedDatetimeDeadline":
            return RunDeadline(after, from_time=internals.fixed_time_of(alert.reference))
        case other:
            raise Unsupported(
                dag,
                f"A deadline cannot count from {other}. Use DAGRUN_QUEUED_AT, "
                "DAGRUN_LOGICAL_DATE or FIXED_DATETIME.",
            )
