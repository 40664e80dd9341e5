"""`headrace debug`: runs one task of a past run in a real worker, and writes nothing to the bus."""

from datetime import UTC, datetime
from typing import IO, Any

import msgspec
import structlog
from msgspec.structs import replace

from headrace.client.bus.backend import BusBackend, Connection
from headrace.client.settings import ClientSettings
from headrace.history.documents import Report, TaskDocument
from headrace.history.local_copy import History
from headrace.loaders.project import LoadedProject
from headrace.values.references import TableReference
from headrace_events.config.settings import Settings
from headrace_events.installation.installation import Installation, connect
from headrace_events.messages.attempts import (
    Attempt,
    Outcome,
    Result,
    TaskReady,
    ValuesGiven,
    ValuesWanted,
)
from headrace_events.messages.operations import VariableSet
from headrace_events.messages.payloads import NULL, Blob, Payload, digest_of
from headrace_events.messages.reports import reports_in
from headrace_events.messages.runs import Release
from headrace_events.messages.task_queries import TaskQuery
from headrace_events.system.logging import configure_logs
from headrace_model.errors import UsageError
from headrace_model.graph import Graph
from headrace_model.policy import Policy
from headrace_model.states import TaskState
from headrace_model.values import without_notes
from headrace_planner.core.task_queries import readable_task
from headrace_runner.protocol import KeepTable
from headrace_runner.supervisor.deferrals import Deferrals
from headrace_runner.supervisor.execution import Executor
from headrace_runner.supervisor.responder import PlannerQuery
from headrace_runner.supervisor.task_requests import BusResponder
from headrace_runner.supervisor.task_secrets import MaskedLog
from headrace_server.debugging.past_inputs import PastInputs, inline
from headrace_server.debugging.past_queries import answer
from headrace_server.run_once import choose_workflow

_STATES = {
    Outcome.SUCCEEDED: TaskState.SUCCESS,
    Outcome.SKIPPED: TaskState.SKIPPED,
    Outcome.RESCHEDULED: TaskState.WAITING,
}


async def debug_task(
    settings: Settings, loaded: LoadedProject, run: str, task: str, screen: IO[bytes]
) -> TaskDocument:
    """One attempt, or one poll of a sensor."""
    if settings.url:
        raise UsageError("`debug` reads the bus itself, and the settings have a `url`. Pass --bus.")
    configure_logs(replace(settings, log_level="warning"))
    async with connect(settings) as installation, History.open(installation) as history:
        # Not by the client's short cut, which asks a service through the bus.
        status = await BusBackend(ClientSettings(), Connection(installation, history)).find_run(run)
        graph = Graph(choose_workflow(loaded, status.workflow))
        past = PastInputs(installation, status, await history.runs.tasks(status.run_id), graph)
        responder = _ReadingResponder(installation, past, loaded.bundle)
        ready = await _attempt(past, task, responder.bundle)
        started_at = datetime.now(UTC)
        return _document(await _execute(installation, responder, ready, screen), started_at)


async def _attempt(past: PastInputs, task: str, bundle: Blob) -> TaskReady:
    run, address = past.run, past.address_of(task)
    return TaskReady(
        Attempt(run.workflow, run.run_id, address.node, address.indexes, dispatch=1),
        task,
        max(past.attempts_of(address), 1),
        bundle,
        inline(await past.work_for(address, Release(run.version, NULL, bundle))),
        queue="",
        policy=msgspec.json.encode(Policy()).decode(),  # so no timeout, and a worker of its own
    )


async def _execute(
    installation: Installation, responder: BusResponder, ready: TaskReady, screen: IO[bytes]
) -> Result:
    def resume_once_woken() -> None:
        if deferrals.listed[ready.attempt.id].has_woken:
            deferrals.give_slot(ready.attempt.id)

    deferrals = Deferrals(resume_once_woken)
    executor = Executor(installation, responder, deferrals, structlog.get_logger())
    log = MaskedLog(lambda: _Output(screen), responder.secrets)
    async with executor.open(None):
        try:
            return await executor.execute(ready, log, lambda: None)
        finally:
            log.close()


def _document(result: Result, started_at: datetime) -> TaskDocument:
    def load(payload: Payload | None) -> Any:
        return msgspec.json.decode((payload or NULL).json or "null")

    state, values = _STATES.get(result.outcome, TaskState.FAILED), load(result.values)
    is_waiting = state is TaskState.WAITING
    return TaskDocument(
        state,
        attempts=1,
        result=None if is_waiting else load(result.result),
        values=without_notes(values),
        error=result.error,
        reason="It would now wait, which `debug` does not do." if is_waiting else None,
        started_at=started_at,
        ended_at=datetime.now(UTC),
        reports=list(map(Report.of, reports_in(values))),
    )


class _Output:
    def __init__(self, screen: IO[bytes]) -> None:
        self._screen = screen

    def write(self, data: bytes) -> None:
        self._screen.write(data)
        self._screen.flush()

    def close(self, last_line: str | None = None) -> None:
        pass


class _ReadingResponder(BusResponder):
    """Reads what a runner would, and keeps nothing."""

    def __init__(self, installation: Installation, past: PastInputs, code: bytes) -> None:
        super().__init__(installation, "debug", lambda message: None, structlog.get_logger())
        self.bundle = _unstored(code)
        self._past, self._code = past, code

    async def unpack(self, payload: Payload) -> bytes:
        return self._code if payload.blob == self.bundle else await super().unpack(payload)

    async def _pack(self, json: bytes) -> Payload:
        return Payload(json.decode())

    async def _put(self, data: bytes, run_id: str) -> Blob:
        return _unstored(data)

    async def _keep_table(self, table: KeepTable, run_id: str) -> TableReference:
        return replace(table.reference, blob=_unstored(b""))

    async def _ask_planner(self, query: PlannerQuery) -> ValuesGiven:
        if isinstance(query, ValuesWanted):
            reader = query.attempt.address
            node = readable_task(self._past.graph, reader.node, query.task)
            source = self._past.upstream(reader, node)
            return ValuesGiven(query.runner, query.request, source.state, source.values)
        asked = msgspec.json.Decoder(TaskQuery).decode(await self.unpack(query.enquiry))
        found = inline(await answer(self._past, asked))
        return ValuesGiven(query.runner, query.request, TaskState.RUNNING, found)

    async def _set_variable(self, change: VariableSet, by: TaskReady) -> None:
        pass


def _unstored(data: bytes) -> Blob:
    return Blob("", digest_of(data), len(data), 0, 0)
