"""Airflow's times and durations are of subclasses, which JSON encoders refuse."""

from datetime import UTC, datetime, timedelta
from typing import Any


def plain_time(moment: datetime | None) -> datetime | None:
    return moment and datetime.fromisoformat(moment.isoformat()).astimezone(UTC)


def plain_duration(given: Any) -> timedelta:
    """It may be given in seconds too."""
    return timedelta(seconds=given if isinstance(given, int | float) else given.total_seconds())


def seconds_until(moment: datetime) -> float:
    return max(moment.timestamp() - datetime.now(UTC).timestamp(), 0)
