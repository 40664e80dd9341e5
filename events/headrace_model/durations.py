"""Durations as users write and read them."""

import re
from datetime import timedelta

from headrace_model.errors import BadValue, UsageError

Duration = timedelta | float | str

_SECONDS = {"w": 604800, "d": 86400, "h": 3600, "ms": 0.001, "m": 60, "s": 1}
_PART = re.compile(rf"(\d+(?:\.\d+)?) *({'|'.join(_SECONDS)}) *")
_LONGEST = timedelta(days=36500)


def parse_duration(value: object) -> timedelta:
    seconds = _seconds(value)
    if seconds is None or not 0 <= seconds <= _LONGEST.total_seconds():
        raise BadValue(
            f"{value!r} is not a duration of up to 100 years: "
            "write seconds, a timedelta, or text such as '90s' or '1h30m'."
        )
    return timedelta(seconds=seconds)


def parse_age(value: object) -> timedelta:
    """For what is removed at this age, so stricter: 90 may be meant as days, and 6m as months."""
    age, text = parse_duration(value), str(value).strip()
    if value != 0 and re.fullmatch(r"[\d.]+", text):
        raise UsageError(f"The age {text} needs a unit, as in {text}d.")
    if re.fullmatch(r"[\d.]+ *m", text):
        count = age / timedelta(minutes=1)
        raise UsageError(
            f"The age {text} could be months or minutes. Write {30 * count:g}d or {60 * count:g}s."
        )
    return age


def _seconds(value: object) -> float | None:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    if not isinstance(value, str):
        return None
    text = value.strip()
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return float(text)
    if not text or _PART.sub("", text):
        return None
    return sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(text))


def describe_duration(duration: timedelta) -> str:
    seconds = duration.total_seconds()
    if 0 < seconds < 1:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 60:
        return f"{seconds:.3g}s"
    parts, seconds = [], round(seconds)
    for unit in "dhms":
        count, seconds = divmod(seconds, _SECONDS[unit])
        if count:
            parts.append(f"{count:.0f}{unit}")
    return "".join(parts)
