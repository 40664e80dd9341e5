"""Refuses a time with no offset that a zone's clocks show twice, where it decides what runs."""

from contextlib import suppress
from datetime import date
from zoneinfo import ZoneInfo

from headrace_model.errors import BadValue
from headrace_model.times import last_moment, parse_moment


def require_unambiguous(timezone: str, *times: date | str | None) -> None:
    for text in (str(each) for each in times if each is not None):
        with suppress(ValueError):
            date.fromisoformat(text)
            continue  # a day starts once, even where its midnight is repeated
        both = parse_moment(text, timezone), last_moment(text, timezone)
        if both[0] != both[1]:
            first, second = (each.astimezone(ZoneInfo(timezone)).isoformat() for each in both)
            raise BadValue(
                f"The time {text!r} occurs twice in {timezone}, as the clocks go back. "
                f"Write it as {first} or {second}."
            )
