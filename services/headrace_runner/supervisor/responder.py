"""The supervisor's half of the worker protocol: it answers requests and reads the final report.

A runner and `headrace.testing` share it, and each supplies only the I/O.
"""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from headrace.connections.value_store import StoreFailed
from headrace.values.references import TableReference
from headrace_events.messages.attempts import (
    Attempt,
    AttemptAsks,
    Result,
    TaskReady,
    ValuesGiven,
    ValuesWanted,
)
from headrace_events.messages.operations import VariableSet
from headrace_events.messages.payloads import NULL, Blob, Payload
from headrace_events.messages.reports import StoredReport
from headrace_model.errors import Unreachable, UsageError
from headrace_runner import protocol
from headrace_runner.protocol import Finished, Reply
from headrace_runner.supervisor.task_secrets import (
    Secrets,
    masked_report,
    require_no_secret,
    without_secrets,
)

PlannerQuery = ValuesWanted | AttemptAsks


class Responder(ABC):
    def __init__(self, runner_id: str, read_secrets: Callable[[], Iterable[str]]) -> None:
        self._runner_id = runner_id
        self.secrets = Secrets(read_secrets)

    async def answer(self, ready: TaskReady, request: protocol.Request) -> Reply:
        attempt, masker = ready.attempt, self.secrets.masker
        try:
            match request:
                case protocol.GetBlob(blob):
                    return Reply(await self.unpack(Payload(blob=blob)))
                case protocol.GetValues(task):
                    return await self._planner_reply(ValuesWanted, attempt, task)
                case protocol.QueryPlanner(json, workflow):
                    require_no_secret("What the task keeps for later", json.decode(), masker)
                    about, query = workflow or attempt.workflow, await self._pack(json)
                    return await self._planner_reply(AttemptAsks, attempt, about, query)
                case protocol.GetVariables():
                    return Reply(await self._variables())
                case protocol.SetVariable(name, text):
                    require_no_secret(f"The variable {name!r}", text or "", masker)
                    await self._set_variable(VariableSet(name, text), ready)
                    return Reply()
                case protocol.GetSecret(name):
                    self.secrets.refresh([value := self._secret(name)])
                    return Reply(value.encode(errors="surrogateescape"))
                case protocol.MaskSecrets(values):
                    self.secrets.refresh(values)
                    return Reply()
                case protocol.GetAssetUpdates(asset):
                    return Reply(await self._updates_of(asset))
                case protocol.FindSecret(text):
                    return Reply(None if masker.is_empty else masker.finds(text))
                case protocol.KeepTable():
                    kept = await self._keep_table(request, attempt.run_id)
                    return Reply(msgspec.to_builtins(kept))
                case protocol.KeepReport(title, media_type, content):
                    blob = await self._put(
                        masked_report(media_type, content, masker), attempt.run_id
                    )
                    report = StoredReport(masker.mask(title), media_type, blob)
                    return Reply(msgspec.to_builtins(report))
                case protocol.FetchTable(reference, copy):
                    return Reply(str(await self._fetch_table(reference, Path(copy))))
        except StoreFailed as problem:
            return Reply(error=str(problem), is_passing=True)
        # Unreachable is not retried here, as the cause may be an ACL that this runner lacks.
        except (UsageError, Unreachable) as problem:
            return Reply(error=str(problem))

    async def result_of(self, finished: Finished) -> Result:
        finished = without_secrets(finished, self.secrets.masker)
        return Result(
            finished.outcome,
            await self._pack(finished.result) if finished.result else None,
            await self._pack(finished.values) if finished.values else None,
            finished.chosen,
            await self._pack(finished.emits) if finished.emits else None,
            finished.error,
            finished.retryable,
            finished.again_after,
        )

    async def _planner_reply(self, kind: type[PlannerQuery], attempt: Attempt, *rest: Any) -> Reply:
        given = await self._ask_planner(kind(attempt, self._runner_id, secrets.token_hex(8), *rest))
        return Reply(await self.unpack(given.values or NULL), given.error, given.state)

    @abstractmethod
    async def unpack(self, payload: Payload) -> bytes: ...
    @abstractmethod
    async def _pack(self, json: bytes) -> Payload: ...
    @abstractmethod
    async def _put(self, data: bytes, run_id: str) -> Blob: ...
    @abstractmethod
    async def _ask_planner(self, query: PlannerQuery) -> ValuesGiven: ...
    @abstractmethod
    async def _keep_table(self, table: protocol.KeepTable, run_id: str) -> TableReference: ...
    @abstractmethod
    async def _fetch_table(self, reference: TableReference, copy: Path) -> Path: ...
    @abstractmethod
    def _secret(self, name: str) -> str: ...
    @abstractmethod
    async def _variables(self) -> Mapping[str, Any]: ...
    @abstractmethod
    async def _set_variable(self, change: VariableSet, by: TaskReady) -> None: ...
    @abstractmethod
    async def _updates_of(self, asset: str) -> bytes: ...
