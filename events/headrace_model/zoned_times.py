"""Datetimes as text that keeps their zone's name, as in RFC 9557: `...+01:00[Europe/Paris]`."""

import re
from datetime import datetime, time
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

_ZONED = re.compile(r"(.+[+-][\d:]+|.+Z)\[([\w/+-]+)\]")


def zone_name(moment: datetime | time) -> str | None:
    """That of zoneinfo or pytz. None where the offset says all, as it does for UTC."""
    zone = moment.tzinfo
    if zone is None or zone.utcoffset(None) is not None:
        return None
    return getattr(zone, "key", None) or getattr(zone, "zone", None)


def zoned_text(moment: datetime) -> str:
    return moment.isoformat() + (f"[{name}]" if (name := zone_name(moment)) else "")


def parse_zoned(text: str) -> datetime:
    """The zone's name is optional. Raises ValueError."""
    if not (match := _ZONED.fullmatch(text)):
        return datetime.fromisoformat(text)
    try:
        moment, zone = datetime.fromisoformat(match[1]), ZoneInfo(match[2])
    except (ZoneInfoNotFoundError, OSError):
        raise ValueError(f"No time zone is named {match[2]!r}") from None
    # `astimezone` alone would move a time that the clocks skip.
    for fold in (0, 1):
        if (local := moment.replace(tzinfo=zone, fold=fold)).utcoffset() == moment.utcoffset():
            return local
    return moment.astimezone(zone)
