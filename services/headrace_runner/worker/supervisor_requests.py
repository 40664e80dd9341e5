"""What a task's context needs from outside, sent as requests to its supervisor."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from headrace.execution.context import Retry
from headrace.values.references import TableReference
from headrace_events.config import deployed_calendars, deployed_variables
from headrace_events.messages.payloads import Payload
from headrace_events.messages.reports import StoredReport
from headrace_events.messages.task_queries import GetRun, TaskQuery
from headrace_events.messages.work import Event, Upstream
from headrace_model import limits
from headrace_model.errors import BadValue
from headrace_model.names import require_name
from headrace_model.periods import Calendar
from headrace_model.values import MARK, TYPE_NOTES
from headrace_runner import protocol
from headrace_runner.protocol import Reply, Request

_MARK = MARK.encode()


class SupervisedHost:
    has_references = False

    def __init__(self, ask: Callable[[Request], Reply], scratch_dir: str, code_dir: str) -> None:
        self._ask = ask
        self._scratch_dir = scratch_dir
        self._code_dir = code_dir

    def fetch(self, payload: Payload) -> bytes | str:
        if payload.blob:
            return self._noted(self._reply(protocol.GetBlob(payload.blob)).data)
        if MARK in (json := payload.json or "null"):
            self.has_references = True
        return json

    def _noted(self, json: bytes) -> bytes:
        self.has_references |= _MARK in (json := bytes(json))
        return json

    def load(self, payload: Payload | None) -> Any:
        return msgspec.json.decode(self.fetch(payload)) if payload else None

    def value_of(self, task: str, key: str) -> tuple[Any, Any]:
        reply = self._reply(protocol.GetValues(task))
        values = msgspec.json.decode(self._noted(reply.data))
        note = (values or {}).get(TYPE_NOTES, {}).get(key)
        return Upstream(reply.state).value_in(values, task, key), note

    def holds_secret(self, text: str) -> bool | None:
        found: bool | None = self._reply(protocol.FindSecret(text)).data
        return found

    def new_file(self) -> Path:
        os.makedirs(self._scratch_dir, exist_ok=True)
        return Path(self._scratch_dir, os.urandom(8).hex())

    def keep_table(self, file: Path, reference: TableReference, what: str) -> TableReference:
        kept = self._reply(protocol.KeepTable(str(file), reference, what)).data
        file.unlink(missing_ok=True)
        return msgspec.convert(kept, TableReference)

    def fetch_table(self, reference: TableReference, copy: Path) -> Path:
        return Path(self._reply(protocol.FetchTable(reference, str(copy))).data)

    def keep_report(self, title: str, media_type: str, content: bytes) -> StoredReport:
        kept = self._reply(protocol.KeepReport(title, media_type, content)).data
        return msgspec.convert(kept, StoredReport)

    def read_report(self, report: StoredReport) -> bytes:
        return bytes(self._reply(protocol.GetBlob(report.blob)).data)

    def variables(self) -> Mapping[str, Any]:
        of_runner = self._reply(protocol.GetVariables()).data
        return deployed_variables.read(self._code_dir) | dict(of_runner)

    @cached_property
    def calendars(self) -> Mapping[str, Calendar]:
        return deployed_calendars.read(self._code_dir)

    def secret(self, name: str) -> str:
        return bytes(self._reply(protocol.GetSecret(name)).data).decode(errors="surrogateescape")

    def make_work_dir(self) -> Path:
        folder = Path(self._scratch_dir, "work")
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def query(self, query: TaskQuery) -> Any:
        json = msgspec.json.encode(query)
        limits.require_size("What the task keeps for later", len(json), limits.VALUE_BYTES)
        about = query.workflow if isinstance(query, GetRun) else None
        return msgspec.json.decode(self._reply(protocol.QueryPlanner(json, about)).data)

    def mask_secrets(self, secrets: Sequence[str]) -> None:
        self._reply(protocol.MaskSecrets(tuple(secrets)))

    def set_variable(self, name: str, json: str | None) -> None:
        limits.require_size(f"The variable {name!r}", len(json or ""), limits.INLINE_BYTES)
        self._reply(protocol.SetVariable(require_name("variable", name).lower(), json))

    def updates_of(self, asset: str) -> list[Event]:
        reply = self._reply(protocol.GetAssetUpdates(asset))
        return msgspec.json.decode(reply.data, type=list[Event])

    def _reply(self, request: Request) -> Reply:
        reply = self._ask(request)
        if reply.error:
            raise (Retry if reply.is_passing else BadValue)(reply.error)
        return reply
