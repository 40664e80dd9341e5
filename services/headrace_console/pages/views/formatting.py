"""Numbers, states and values in words."""

from datetime import timedelta

import msgspec

LONGEST_VALUE = 20_000


def duration(seconds: float | timedelta | None) -> str:
    if seconds is None:
        return ""
    seconds = seconds.total_seconds() if isinstance(seconds, timedelta) else seconds
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 59.5:
        return f"{round(seconds, 1 if seconds < 10 else None):g}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    counts = ((days, "d"), (hours, "h"), (minutes, "m"), (rest, "s"))
    largest = next(at for at, (count, _) in enumerate(counts) if count)
    return " ".join(f"{count}{unit}" for count, unit in counts[largest : largest + 2] if count)


def pluralized(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)


def rate(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{round(value, 1):g}"


def state_label(state: str) -> str:
    return state.replace("_", " ")


def as_json(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()


def pretty_json(json: bytes) -> str:
    """On one line if it is short, and cut if it is long."""
    text = msgspec.json.format(json, indent=2 if len(json) > 60 else 0).decode()
    return text if len(text) <= LONGEST_VALUE else f"{text[:LONGEST_VALUE]}\n…"
