"""Reads an expression into a pattern: five fields are Unix cron, six or seven are Quartz."""

import re
from dataclasses import replace
from functools import lru_cache

from headrace_model.errors import DefinitionError, suggest
from headrace_model.schedule.fields import Field, whole_number
from headrace_model.schedule.pattern import MonthDay, Pattern

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}

_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")

_MINUTE = Field("minute", 0, 59, cycle=60)
_HOUR = Field("hour", 0, 23, cycle=24)
_DAY = Field("day-of-month", 1, 31, cycle=31)
_MONTH = Field("month", 1, 12, _MONTHS, cycle=12)
_WEEKDAY = Field("day-of-week", 0, 7, _WEEKDAYS, cycle=7)  # Sunday is both 0 and 7

_QUARTZ_SECOND = Field("second", 0, 59, cycle=60, limits_step=True)
_QUARTZ_MINUTE = replace(_MINUTE, limits_step=True)
_QUARTZ_HOUR = replace(_HOUR, limits_step=True)
_QUARTZ_DAY = replace(_DAY, limits_step=True)
_QUARTZ_MONTH = replace(_MONTH, limits_step=True)
_QUARTZ_WEEKDAY = replace(_WEEKDAY, low=1, limits_step=True)  # Sunday is 1
_QUARTZ_YEAR = Field("year", 1970, 2099)

_QUARTZ_MARK = re.compile(r"[?#]|L\b|[\dL]W\b")


# Patterns never change, so the schedules that share an expression share the work of reading it.
@lru_cache(maxsize=16_384)
def parse(expression: str) -> Pattern:
    try:
        return _read(expression.strip())
    except DefinitionError as error:
        raise DefinitionError(f"Cron expression {expression!r}: {error.message}") from None


def _read(expression: str) -> Pattern:
    if expression.startswith("@"):
        shorthand = expression.lower()
        if shorthand not in _SHORTHANDS:
            raise DefinitionError(f"there is no such shorthand. {suggest(shorthand, _SHORTHANDS)}")
        expression = _SHORTHANDS[shorthand]
    fields = expression.upper().split()
    if len(fields) == 5:
        return _unix(*fields)
    if len(fields) in (6, 7):
        return _quartz(*fields)
    raise DefinitionError(
        f"it needs 5, 6 or 7 fields, not {len(fields)}. Write 'minute hour day-of-month month "
        "day-of-week' for Unix cron; Quartz puts the second first and may add the year last."
    )


def _unix(minute: str, hour: str, day: str, month: str, weekday: str) -> Pattern:
    for field, text in ((_DAY, day), (_WEEKDAY, weekday)):
        if _QUARTZ_MARK.search(text):
            raise field.error(
                f"{text!r} is Quartz syntax, but five fields mean Unix cron. "
                "Write six fields, seconds first, as in '0 0 9 L * ?'."
            )
    return Pattern(
        seconds="0",
        minutes=_listed(_MINUTE, minute),
        hours=_listed(_HOUR, hour),
        days=_listed(_DAY, day),
        months=_listed(_MONTH, month),
        weekdays=_listed(_WEEKDAY, weekday),
        # Unix cron settles both of these by the first character alone, so `*/2` counts as `*`.
        either_day=not (day.startswith("*") or weekday.startswith("*")),
        fixed_time=not (minute.startswith("*") or hour.startswith("*")),
    )


def _quartz(
    second: str, minute: str, hour: str, day: str, month: str, weekday: str, year: str = "*"
) -> Pattern:
    if (day == "?") == (weekday == "?"):
        raise DefinitionError(
            "six or seven fields mean Quartz, where exactly one of the day-of-month and "
            "day-of-week fields must be '?'. Write, say, '0 0 9 * * ?' or '0 0 9 ? * MON'."
        )
    wildcards = ("*", "/", "0/")  # `0/15` and `/15` are how Quartz users write `*/15`
    month_day = _quartz_month_day(day)
    return Pattern(
        seconds=_listed(_QUARTZ_SECOND, second),
        minutes=_listed(_QUARTZ_MINUTE, minute),
        hours=_listed(_QUARTZ_HOUR, hour),
        days="*" if month_day else _quartz_days(day),
        months=_listed(_QUARTZ_MONTH, month),
        weekdays=_quartz_weekdays(weekday),
        years=_listed(_QUARTZ_YEAR, year),
        month_day=month_day,
        fixed_time=not (minute.startswith(wildcards) or hour.startswith(wildcards)),
    )


def _quartz_month_day(text: str) -> MonthDay | None:
    """The rule for `15W`, `LW`, `L-3` or `L-3W`; None for any other day-of-month field."""
    if found := re.fullmatch(r"(\d+)W", text):
        return MonthDay(_QUARTZ_DAY.value(found[1]), nearest_weekday=True)
    if text != "L" and (found := re.fullmatch(r"L(?:-(\d+))?(W)?", text)):
        days_back = whole_number(found[1] or "0")
        if days_back is None or days_back > 30:
            raise _QUARTZ_DAY.error(f"{text!r} is before the start of any month. Use up to L-30.")
        return MonthDay(-1 - days_back, nearest_weekday=bool(found[2]))
    return None


def _quartz_days(text: str) -> str:
    if text == "?":
        return "*"
    if text == "L":
        return text
    if "L" in text or "W" in text:
        raise _QUARTZ_DAY.error(
            f"{text!r} is not allowed. L and W stand alone, as in L, L-3, LW, L-3W or 15W."
        )
    return _listed(_QUARTZ_DAY, text)


def _quartz_weekdays(text: str) -> str:
    """The field as croniter writes it, counting Sunday as 0 where Quartz counts it as 1."""
    field = _QUARTZ_WEEKDAY
    if text in ("?", "*"):
        return "*"
    if text == "L":  # alone, it is the last day of the week
        return "SAT"
    if found := re.fullmatch(r"(\w+)L", text):
        return f"L{field.value(found[1]) - 1}"
    if found := re.fullmatch(r"(\w+)#([1-5])", text):
        return f"{field.value(found[1]) - 1}#{found[2]}"
    if "L" in text or "#" in text:
        raise field.error(
            f"{text!r} is not allowed. L and # follow a single day, as in FRIL or FRI#1 to FRI#5."
        )
    return ",".join(str(value - 1) for value in field.values(text))


def _listed(field: Field, text: str) -> str:
    return "*" if text == "*" else ",".join(map(str, field.values(text)))
