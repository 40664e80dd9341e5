"""What a run passes on to those that it starts: by an outlet, by its end, or as their parent.

An update from `emit` has one too, with the time of that call.
"""

from datetime import datetime

from msgspec import Struct


class Cause(Struct, frozen=True, omit_defaults=True):
    logical_time: datetime
    timezone: str | None = None  # unless nothing gave that run one
    period: str | None = None  # the kind of period that it was for
    backfill: str | None = None
    dated_by: tuple[str, ...] = ()  # the workflows whose runs have passed the logical time on
