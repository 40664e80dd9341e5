"""Ends an operator whose trigger or child run has already decided its state.

It resumes in a method of ours, so Airflow's runner still handles retries, XComs and callbacks.
"""

from typing import Any

from airflow.sdk import BaseOperator
from airflow.sdk.exceptions import AirflowException, AirflowFailException, AirflowSkipException

from headrace.airflow import internals
from headrace.airflow.api.saved_state import Deferral

_METHOD = "headrace_end"
_ERRORS = {
    "skipped": AirflowSkipException,
    "failed": AirflowException,
    "failed for good": AirflowFailException,
}


def ending_as(state: str, why: str, xcoms: dict[str, Any]) -> Deferral:
    return Deferral(_METHOD, internals.serialize({"state": state, "why": why, "xcoms": xcoms}))


def _end(operator: Any, values: Any, state: str, why: str, xcoms: dict[str, Any]) -> None:
    for key, value in xcoms.items():
        values["ti"].xcom_push(key, value)
    if state != "success":
        raise _ERRORS[state](why)


setattr(BaseOperator, _METHOD, _end)
