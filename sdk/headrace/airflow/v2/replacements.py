"""Airflow 2's functions that have no counterpart in Airflow 3."""

from datetime import datetime, timedelta
from typing import Any, TypeVar

from airflow.sdk import timezone

T = TypeVar("T")


def days_ago(
    n: float, hour: int = 0, minute: int = 0, second: int = 0, microsecond: int = 0
) -> datetime:
    now: datetime = timezone.utcnow()
    today = now.replace(hour=hour, minute=minute, second=second, microsecond=microsecond)
    return today - timedelta(days=n)


def parse_execution_date(execution_date_str: str) -> Any:
    return timezone.parse(execution_date_str)


def apply_defaults(constructor: T) -> T:
    """Every operator's constructor gets its defaults without it."""
    return constructor
