"""The logical time of a run."""

import re
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from headrace_model.errors import BadValue


def parse_moment(moment: str | datetime, timezone: str) -> datetime:
    """An instant in UTC. One given without an offset is read in `timezone`."""
    try:
        parsed = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
        aware = parsed if parsed.tzinfo else parsed.replace(tzinfo=ZoneInfo(timezone))
        return aware.astimezone(UTC)
    except (ValueError, OverflowError):
        raise BadValue(
            f"{moment!r} is not a time: write it as 2026-03-01 or 2026-03-01T06:00:00Z."
        ) from None


def partition_time(partition: str | None, timezone: str) -> datetime | None:
    """The start of the day or moment that a partition key names, if it names one."""
    if partition is None or not re.match(r"\d{4}-\d\d-\d\d($|[T ]\d\d)", partition):
        return None
    try:
        return parse_moment(partition, timezone)
    except BadValue:
        return None
