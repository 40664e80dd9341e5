"""What an operator's task keeps with the planner, for its own later polls and attempts."""

import json
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from headrace.airflow.times import seconds_until
from headrace.execution.context import Host
from headrace_events.messages.payloads import Payload


class Deferral(Struct, omit_defaults=True):
    """Where the operator resumes: at once, after a child run, or once `trigger` has fired."""

    method: str
    arguments: dict[str, Any]
    trigger: str | None = None
    trigger_arguments: dict[str, Any] = {}
    deadline: datetime | None = None
    is_private: bool = False  # the planner could not be given it

    def seconds_left(self) -> float | None:
        return seconds_until(self.deadline) if self.deadline else None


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

    def lasting(self) -> "Notes":
        return Notes(self.attempt, store=self.store, first_poll=self.first_poll)


def notes_in(payload: Payload | None, attempt: int, host: Host) -> Notes:
    notes = msgspec.convert(host.load(payload) or {}, Notes)
    return notes if notes.attempt == attempt else replace(notes.lasting(), attempt=attempt)


def to_carry(notes: Notes) -> bytes:
    """By the standard library, which keeps a trigger's NaN."""
    return json.dumps(msgspec.to_builtins(notes)).encode()


def carried(state: bytes) -> Notes:
    return msgspec.convert(json.loads(state), Notes)
