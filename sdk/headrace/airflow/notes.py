"""What an operator's task keeps with the planner, for its own later polls and attempts."""

from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from headrace.runtime import Host
from headrace_events.payloads import Payload


class Deferral(Struct, omit_defaults=True):
    """Where the operator resumes: after a child run, or else once `trigger` has fired."""

    method: str
    arguments: dict[str, Any]
    trigger: str | None = None
    trigger_arguments: dict[str, Any] = {}
    deadline: datetime | None = None
    sleeps: int = 0  # of the trigger, that have been waited out
    slept: float = 0  # their seconds
    times: dict[str, str] = {}  # those that the trigger held in its last poll
    stays: bool = False  # in its worker, until the trigger fires


class Notes(Struct, omit_defaults=True):
    attempt: int = 0
    # These last for that attempt.
    xcoms: dict[str, Any] = {}  # a success gives them as its result and values instead
    deferral: Deferral | None = None
    started_at: datetime | None = None
    polls: int = 0
    has_called_back: bool = False
    # These outlast it.
    store: dict[str, tuple[Any, datetime | None]] = {}  # each value with its expiry
    first_poll: tuple[int, datetime] | None = None  # the repair that it was in, and when


def notes_in(payload: Payload | None, attempt: int, host: Host) -> Notes:
    notes = msgspec.convert(host.load(payload) or {}, Notes)
    if notes.attempt == attempt:
        return notes
    return Notes(attempt, store=notes.store, first_poll=notes.first_poll)
