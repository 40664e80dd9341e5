"""The state that an operator's task saves with the planner, for later polls and attempts."""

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
    """Where the operator resumes: at once, after a child run or an answer, or after `trigger`."""

    method: str
    arguments: dict[str, Any]
    trigger: str | None = None
    trigger_arguments: dict[str, Any] = {}
    deadline: datetime | None = None
    is_private: bool = False  # too secret or too large to save with the planner

    def seconds_left(self) -> float | None:
        return seconds_until(self.deadline) if self.deadline else None


class SavedState(Struct, omit_defaults=True):
    attempt: int = 0
    # These last for that one attempt.
    xcoms: dict[str, Any] = {}  # a success gives them as its result and values instead
    deferral: Deferral | None = None
    started_at: datetime | None = None
    polls: int = 0
    has_called_back: bool = False
    # These last across attempts.
    store: dict[str, tuple[Any, datetime | None]] = {}  # each value with its expiry
    first_poll: tuple[int, datetime] | None = None  # the repair that it was in, and when

    def across_attempts(self) -> "SavedState":
        return SavedState(self.attempt, store=self.store, first_poll=self.first_poll)


def load_state(payload: Payload | None, attempt: int, host: Host) -> SavedState:
    saved = msgspec.convert(host.load(payload) or {}, SavedState)
    return saved if saved.attempt == attempt else replace(saved.across_attempts(), attempt=attempt)


def encode_state(saved: SavedState) -> bytes:
    """For the handover to another worker. The standard library keeps a trigger's NaN."""
    return json.dumps(msgspec.to_builtins(saved)).encode()


def decode_state(state: bytes) -> SavedState:
    return msgspec.convert(json.loads(state), SavedState)
