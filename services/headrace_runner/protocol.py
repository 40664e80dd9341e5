"""The frames between a supervisor and its worker, as length-prefixed MessagePack."""

import struct
from typing import Any, TypeAlias

import msgspec
from msgspec import Struct

from headrace.values.references import TableReference
from headrace_events.messages.attempts import Attempt, Outcome
from headrace_events.messages.payloads import Blob
from headrace_events.messages.work import Checkpoint
from headrace_model.states import TaskState

HEADER = struct.Struct("!I")

# A variable that names the socket at which a worker can borrow a terminal, for a debugger.
TERMINAL_SOCKET = "_HEADRACE_TERMINAL"


class _Frame(Struct, frozen=True, tag=True, array_like=True):
    pass


class Start(_Frame, frozen=True):
    attempt: Attempt
    task: str
    number: int
    work: bytes
    code_dir: str
    scratch_dir: str
    saved_state: bytes | None = None  # from the attempt's last checkpoint
    reports_loaded: bool = False
    isolated: bool = False  # the worker runs nothing else, and exits after it


class Reply(_Frame, frozen=True):
    data: Any = None
    error: str | None = None
    state: TaskState = TaskState.PENDING
    is_passing: bool = False  # the error may be gone by the next attempt


class Loaded(_Frame, frozen=True):
    """The code is loaded, so the task's timeout starts now."""


class GetBlob(_Frame, frozen=True):
    blob: Blob


class GetValues(_Frame, frozen=True):
    task: str


class GetVariables(_Frame, frozen=True):
    pass


class GetSecret(_Frame, frozen=True):
    name: str


class GetAssetUpdates(_Frame, frozen=True):
    asset: str


class QueryPlanner(_Frame, frozen=True):
    query: bytes
    workflow: str | None = None  # if it is not about the task's own


class MaskSecrets(_Frame, frozen=True):
    """Secrets that the task did not get from its runner."""

    values: tuple[str, ...]


class SetVariable(_Frame, frozen=True):
    name: str
    json: str | None


class FindSecret(_Frame, frozen=True):
    """Whether some of a table's text holds one. The reply is None if there are no secrets."""

    text: str


class KeepTable(_Frame, frozen=True):
    """The reply is the reference, which now says where the table is."""

    file: str
    reference: TableReference
    what: str


class FetchTable(_Frame, frozen=True):
    """The reply is the path of a file: `copy`, unless the table is in a folder already."""

    reference: TableReference
    copy: str


class KeepReport(_Frame, frozen=True):
    """The reply is the StoredReport."""

    title: str
    media_type: str
    content: bytes


class Finished(_Frame, frozen=True):
    outcome: Outcome
    result: bytes | None = None
    values: bytes | None = None
    chosen: tuple[str, ...] | None = None
    emits: bytes | None = None
    error: str | None = None
    retryable: bool = True
    again_after: float | None = None
    result_was_printed: bool = False  # the result is only a command's last line
    worker_exits: bool = False  # so it cannot be given another attempt
    needs_unused_worker: bool = False  # the task was not called, and is to start in another
    checkpoint: Checkpoint | None = None  # the attempt is not over: it defers, or has woken


Request: TypeAlias = (
    GetBlob
    | GetValues
    | GetVariables
    | GetSecret
    | GetAssetUpdates
    | QueryPlanner
    | MaskSecrets
    | SetVariable
    | FindSecret
    | KeepTable
    | FetchTable
    | KeepReport
)


class Stop(_Frame, frozen=True):
    """End the attempt now. A deferral that is not withdrawn will continue elsewhere."""

    is_withdrawn: bool


class Printed(_Frame, frozen=True):
    data: bytes


class ToShared(_Frame, frozen=True):
    """For one of the attempts in a shared worker."""

    number: int
    frame: Start | Reply | Stop


FromAttempt: TypeAlias = Loaded | Request | Printed | Finished


class FromShared(_Frame, frozen=True):
    number: int
    frame: FromAttempt


ToWorker: TypeAlias = Start | Reply | ToShared
FromWorker: TypeAlias = Loaded | Request | Finished | FromShared

decode_to_worker = msgspec.msgpack.Decoder(ToWorker).decode
decode_from_worker = msgspec.msgpack.Decoder(FromWorker).decode


def encode(frame: _Frame) -> bytes:
    body = msgspec.msgpack.encode(frame)
    return HEADER.pack(len(body)) + body
