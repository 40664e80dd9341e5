"""Reads a partition as a period: in its one written form, or in the other common spellings."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import lru_cache

from headrace_model.errors import BadValue
from headrace_model.periods import PERIOD_KINDS, Calendar, Period, PeriodKind, hours_shown_as
from headrace_model.schedule.zones import zone_named
from headrace_model.times import last_moment, parse_moment

_SEGMENT = r"(?:/(?P<segment>.+))?"
_OFFSET = r"(?P<offset>Z|[+-]\d\d(?::?\d\d){0,2})?"
_WRITTEN = re.compile(
    r"(?P<year>\d{4})(?:-W(?P<week>\d\d)|-(?P<month>\d\d)(?:-(?P<day>\d\d)"
    rf"(?:T(?P<hour>\d\d){_OFFSET})?)?)?{_SEGMENT}",
    re.ASCII,
)

_TIME = r"(?::?(?P<minute>\d\d)(?::?(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?)?"
_SPELLINGS = [
    re.compile(pattern + _SEGMENT, re.ASCII | re.IGNORECASE)
    for pattern in (
        r"(?P<year>\d{4})[-/_]?W(?P<week>\d\d?)",
        # 2026-11-05/07 is the segment 07 of a day, but 2026/11/05/07 is an hour.
        r"(?P<year>\d{4})(?:(?P<mark>[-/_.])(?P<month>\d\d?)(?:(?P=mark)(?P<day>\d\d?)"
        rf"(?:(?:[T _-]|(?P=mark))(?P<hour>\d\d?){_TIME} ?{_OFFSET})?)?)?",
        r"(?P<year>\d{4})(?P<month>\d\d)(?:(?P<day>\d\d)"
        rf"(?:[T _-]?(?P<hour>\d\d){_TIME} ?{_OFFSET})?)?",
    )
]
# Hive's folders: dt=2026-11-05/hour=07, or year=2026/month=11/day=05.
_FIRST_KEY = re.compile(r"^[a-z_]+=(?=\d{4})", re.IGNORECASE)
_LATER_KEYS = [
    (re.compile(pattern, re.ASCII | re.IGNORECASE), joined)
    for pattern, joined in (
        (r"^(\d{4})/(?:week|wk|w)=(?=\d)", r"\1-W"),
        (r"^(\d{4})/(?:month|mm|m)=(?=\d)", r"\1-"),
        (r"^(\d{4}-\d\d?)/(?:day|dd|d)=(?=\d)", r"\1-"),
        (r"^([\d-]{8,10})/(?:hour|hr|hh|h)=(?=\d)", r"\1T"),
    )
]
_DAY_AND_HOUR = re.compile(r"^(\d{4}-\d\d-\d\d|\d{8})/(?=\d\d?(/|$))", re.ASCII)
_EXAMPLES = {
    "hour": "2026-11-05T07",
    "day": "2026-11-05",
    "week": "2026-W45",
    "month": "2026-11",
    "year": "2026",
}

_Fields = Mapping[str, str | None]


@lru_cache(maxsize=4096)
def parse_period(partition: str | None, timezone: str, *, years: bool = False) -> Period | None:
    """The period that a partition names in its written form, or None if it is only a label.

    A bare year may as well be an order's number, so it counts only with `years`. An hour that
    occurs twice is the first, unless it has an offset.
    """
    if not (found := _WRITTEN.fullmatch(partition or "")):
        return None
    fields = found.groupdict()
    calendar = Calendar(_kind_of(fields), timezone)
    if years or calendar.kind != "year":
        with suppress(ValueError, OverflowError):
            return next(iter(_starting_at(fields, calendar)), None)
    return None


def period_of(partition: str | None, kind: str | None, timezone: str) -> Period | None:
    """That of a run, from its request or its status."""
    return parse_period(partition, timezone, years=True) if kind else None


def span_of(text: str, calendar: Calendar) -> tuple[datetime, datetime]:
    """What a bound of a range covers: a period of any length, or the one that holds a time."""
    if span := written_span(text, calendar.timezone):
        return span
    for kind in (calendar.kind, *PERIOD_KINDS[1:]):
        with suppress(BadValue):
            period = normalise(text, Calendar(kind, calendar.timezone))
            return period.start, period.end
    try:
        first = calendar.holding(parse_moment(text, calendar.timezone))
        last = calendar.holding(last_moment(text, calendar.timezone))
    except OverflowError:
        raise BadValue(f"{text!r:.80} is too far from the present.") from None
    return first.start, last.end


def written_span(text: str, timezone: str) -> tuple[datetime, datetime] | None:
    """What a bound covers if it is a period in its written form: both, of a repeated hour."""
    if not _WRITTEN.fullmatch(text):
        return None
    if period := parse_period(text, timezone, years=True):
        hours = _hours_named(text, timezone) if period.kind == "hour" else None
        return period.start, (hours[-1] if hours else period).end
    require_one_hour(text, timezone)
    return None


def require_one_hour(text: str, timezone: str) -> None:
    """Raises BadValue if the text names an hour that the zone's clocks repeat or skip."""
    hours = _hours_named(text, timezone)
    if hours == []:
        raise BadValue(
            f"The hour {text!r:.80} does not occur in {timezone}, as the clocks skip it. "
            "Give the hour before it or the one after it."
        )
    if hours and len(hours) > 1:
        raise BadValue(
            f"The hour {text!r:.80} occurs twice in {timezone}, as the clocks go back. "
            f"Write it as {hours[0]} or {hours[1]}."
        )


def _hours_named(text: str, timezone: str) -> list[Period] | None:
    """None unless the text is the start of an hour with no offset, in any spelling."""
    if (fields := _fields_of(text, "hour")) and not fields.get("offset"):
        with suppress(ValueError, OverflowError):
            if _starting_at(fields, Calendar("hour")):  # in UTC, where the clocks never change
                return _starting_at(fields, Calendar("hour", timezone))
    return None


def normalise(partition: str | date, calendar: Calendar) -> Period:
    """The calendar's period that a partition names in any common spelling, or BadValue.

    A time names the period that starts at it, and a date also the week, month or year that does.
    One from the middle of a period is refused, as it is often a sign of the wrong zone or asset.
    """
    return _normalise(partition_text(partition), calendar)


def partition_text(partition: str | date) -> str:
    return partition.isoformat() if isinstance(partition, date) else partition


def periods_updated(calendar: Calendar, period: Period | None, time: datetime) -> list[Period]:
    """By a run for `period`, or else for the logical time `time`."""
    return period.parts(calendar) if period else [calendar.holding(time)]


@lru_cache(maxsize=4096)
def _normalise(text: str, calendar: Calendar) -> Period:
    kind, fix = calendar.kind, f"Write it as {example_of(calendar.kind)}."
    fields = _fields_of(text, kind)
    if fields is None:
        raise BadValue(f"The partition {text!r:.80} is not {_a(kind)}. {fix}")
    try:
        periods = _starting_at(fields, calendar)
    except (ValueError, OverflowError):
        raise BadValue(f"The partition {text!r:.80} is no real date or time. {fix}") from None
    if kind == "hour" and len(periods) != 1:
        require_one_hour(text, calendar.timezone)
    if len(periods) != 1:
        raise BadValue(
            f"The partition {text!r:.80} is not the start of {_a(kind)} in {calendar.timezone}. "
            + fix
        )
    return periods[0]


def example_of(kind: PeriodKind) -> str:
    return f"{_EXAMPLES[kind]}, or with a segment {_EXAMPLES[kind]}/eu"


def _a(kind: PeriodKind) -> str:
    return "an hour" if kind == "hour" else f"a {kind}"


def _fields_of(text: str, kind: PeriodKind) -> _Fields | None:
    plain, is_hive = _FIRST_KEY.subn("", text.removesuffix("/"))
    if is_hive:
        plain = plain.replace("%3A", ":")
        for key, joined in _LATER_KEYS:
            plain = key.sub(joined, plain)
    if kind == "hour":  # for an hourly asset, this can only be an hour
        plain = _DAY_AND_HOUR.sub(r"\1T", plain)
    # The written form is first, so that what is written is read back the same. Only a whole
    # date, as in 2026/11/05, is not taken for a year with a segment.
    forms = _SPELLINGS if re.match(r"\d{4}/\d\d?/\d", plain) else (_WRITTEN, *_SPELLINGS)
    readings = (found.groupdict() for each in forms if (found := each.fullmatch(plain)))
    return next((fields for fields in readings if _can_name(fields, kind)), None)


def _kind_of(fields: _Fields) -> PeriodKind:
    return next(kind for kind in PERIOD_KINDS if fields.get(kind))


def _can_name(fields: _Fields, kind: PeriodKind) -> bool:
    written = _kind_of(fields)
    return written == kind or bool(fields.get("minute")) or (written == "day" and kind != "hour")


def _starting_at(fields: _Fields, calendar: Calendar) -> list[Period]:
    """The periods that start at the time written: none, one, or both passes of a repeated hour."""
    year, month, day = (int(fields.get(name) or 1) for name in ("year", "month", "day"))
    hour, minute, second = (int(fields.get(name) or 0) for name in ("hour", "minute", "second"))
    wall = datetime(year, month, day, hour, minute, second)  # noqa: DTZ001
    if week := fields.get("week"):
        wall = datetime.fromisocalendar(year, int(week), 1)
    if not 1 < year < 9998:  # so that its neighbours can be worked out in any zone
        raise OverflowError
    if int(fields.get("fraction") or 0):
        return []
    zone, segment = zone_named(calendar.timezone), fields["segment"]
    shown: list[Period] = []
    if calendar.kind == "hour":  # one that a clock change shortens may start at half past
        shown = [
            each.with_segment(segment)
            for each in hours_shown_as(wall, calendar.timezone)
            if minute == second == 0 or zone.wall(each.start) == wall
        ]
    if offset := fields.get("offset"):
        written = datetime.fromisoformat(wall.isoformat() + offset.upper())
        own = [each for each in shown if zone.offset(each.start) == written.utcoffset()]
        period = calendar.holding(written.astimezone(UTC), segment)
        return own or ([period] if period.start == written else [])
    if calendar.kind == "hour":
        return shown
    start = zone.reaches(wall)
    period = calendar.holding(start, segment)
    return [period] if period.start == start and zone.wall(start).date() == wall.date() else []
