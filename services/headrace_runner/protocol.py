"""What a supervisor and its worker say to each other, as length-prefixed MessagePack."""

import struct
from typing import Any, TypeAlias

import msgspec
from msgspec import Struct

from headrace_events.messages.attempts import Attempt, Outcome
from headrace_events.messages.payloads import Blob
from headrace_events.messages.work import Checkpoint
from headrace_model.states import TaskState

HEADER = struct.Struct("!I")


class _Frame(Struct, frozen=True, tag=True, array_like=True):
    pass


class Start(_Frame, frozen=True):
    attempt: Attempt
    task: str
    number: int
    work: bytes
    code_dir: str
    scratch_dir: str
    wants_begun: bool = True
    carried: bytes | None = None  # the state that the attempt last handed over
    is_last: bool = False  # the worker exits after it


class Reply(_Frame, frozen=True):
    data: Any = None
    error: str | None = None
    state: TaskState = TaskState.PENDING


class Begun(_Frame, frozen=True):
    """The code is loaded, so the task's timeout starts now."""


class WantBlob(_Frame, frozen=True):
    blob: Blob


class WantValues(_Frame, frozen=True):
    task: str


class WantVariables(_Frame, frozen=True):
    pass


class WantSecret(_Frame, frozen=True):
    name: str


class WantUpdates(_Frame, frozen=True):
    asset: str


class Enquire(_Frame, frozen=True):
    enquiry: bytes
    about: str | None = None  # another workflow


class Conceal(_Frame, frozen=True):
    """Secrets that the task has come by in some other way."""

    values: tuple[str, ...]


class SetVariable(_Frame, frozen=True):
    name: str
    json: str | None


class Finished(_Frame, frozen=True):
    outcome: Outcome
    result: bytes | None = None
    values: bytes | None = None
    chosen: tuple[str, ...] | None = None
    emits: bytes | None = None
    error: str | None = None
    retryable: bool = True
    again_after: float | None = None
    result_was_printed: bool = False  # a command's last line, which nobody chose to return
    is_spent: bool = False  # the task left something behind, so the worker must go
    needs_unused_worker: bool = False  # the task was not called, and is to start in another
    checkpoint: Checkpoint | None = None  # the attempt is not over: it waits, or has woken


Question: TypeAlias = (
    WantBlob
    | WantValues
    | WantVariables
    | WantSecret
    | WantUpdates
    | Enquire
    | Conceal
    | SetVariable
)


class Dismiss(_Frame, frozen=True):
    """End the wait: for good if it is withdrawn, or else as it may go on elsewhere."""

    is_withdrawn: bool


class Printed(_Frame, frozen=True):
    data: bytes


class ToGuest(_Frame, frozen=True):
    """For one of the attempts that share a worker while they wait."""

    guest: int
    frame: Start | Reply | Dismiss


class FromGuest(_Frame, frozen=True):
    guest: int
    frame: Question | Printed | Finished


ToWorker: TypeAlias = Start | Reply | ToGuest
FromWorker: TypeAlias = Begun | Question | Finished | FromGuest

decode_to_worker = msgspec.msgpack.Decoder(ToWorker).decode
decode_from_worker = msgspec.msgpack.Decoder(FromWorker).decode


def encode(frame: _Frame) -> bytes:
    body = msgspec.msgpack.encode(frame)
    return HEADER.pack(len(body)) + body
