"""Stands in for a runner, and executes attempts in the test's own process."""

import io
import sys
import tempfile
import time
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from secrets import token_hex
from typing import Any, TypeVar, cast

import msgspec
from msgspec.structs import replace

from headrace.execution.call import Code
from headrace.execution.process_state.baseline import Baseline
from headrace.history.documents import Report
from headrace.values.passing import needs_annotation, shape_in, take
from headrace.values.references import TableReference, with_tables_as
from headrace.values.shapes import ANY, names_around
from headrace_events.config.secret_store import key_of
from headrace_events.messages.attempts import Outcome, Result, TaskReady, ValuesGiven
from headrace_events.messages.base import Message
from headrace_events.messages.operations import VariableSet
from headrace_events.messages.payloads import Blob, Payload
from headrace_events.messages.public import TaskStatus
from headrace_events.messages.reports import reports_in
from headrace_model import limits
from headrace_model.bindings import Output
from headrace_model.errors import BadValue, UsageError
from headrace_model.spec import Task
from headrace_model.values import TABLE, TYPE_NOTES, without_notes
from headrace_runner.protocol import Finished, KeepTable, Reply, Request, Start, Stop
from headrace_runner.supervisor.responder import PlannerQuery, Responder
from headrace_runner.worker.attempt import FindCode, run_attempt
from headrace_runner.worker.deferred_attempt import DeferredAttempt
from headrace_testing.driver import Driver
from headrace_testing.project import Project

_T = TypeVar("_T")

NAME = "the test"
# Not all that a worker catches: Ctrl-C, pytest.fail and pytest.skip are meant for the test.
_FAILURES = (Exception, SystemExit)
_TURN_SECONDS = 0.05
_SECONDS_TO_END = 5


class InlineDeferral:
    """A deferred attempt, which waits in a thread while the test's other tasks run.

    Its requests are answered only in its turns, as the planner is not thread-safe.
    """

    def __init__(self, start: Start, answer: Callable[[Request], Reply], find: FindCode) -> None:
        self._answer = answer
        self._frames = SimpleQueue[Request | Finished]()
        self._attempt = DeferredAttempt(start, self._frames.put, find)

    def take_a_turn(self, seconds: float = _TURN_SECONDS) -> Finished | None:
        end = time.monotonic() + seconds
        with suppress(Empty):
            while (left := end - time.monotonic()) > 0:
                if isinstance(frame := self._frames.get(timeout=left), Finished):
                    return frame
                self._attempt.tell(self._answer(frame))
        return None

    def withdraw(self) -> None:
        self._attempt.tell(Stop(is_withdrawn=True))
        self.take_a_turn(_SECONDS_TO_END)


class InlineResponder(Responder):
    """Answers a task's requests at once, from what the test gave."""

    ready: TaskReady  # the attempt that asks

    def __init__(
        self, planner: Driver, variables: Mapping[str, Any], secrets: Mapping[str, str]
    ) -> None:
        super().__init__(NAME, secrets.values)
        self.secrets.refresh()
        self.undelivered: list[Message] = []  # what else the planner emitted as it answered a task
        self._tables: dict[str, bytes] = {}
        self._planner = planner
        self._given_variables = {name.lower(): value for name, value in variables.items()}
        self._given_secrets = {key_of(name): value for name, value in secrets.items()}

    def ask(self, request: Request) -> Reply:
        return _run_now(self.answer(self.ready, request))

    async def unpack(self, payload: Payload) -> bytes:
        return self._planner.unpack(payload)

    async def _pack(self, json: bytes) -> Payload:
        is_small = len(json) <= limits.INLINE_BYTES
        return Payload(json.decode()) if is_small else self._planner.pack(json)

    async def _put(self, data: bytes, run_id: str) -> Blob:
        return self._planner.store(data)

    def reports_in(self, values: Any) -> list[Report]:
        return [
            Report.of(each, self._planner.unpack(Payload(blob=each.blob)))
            for each in reports_in(values)
        ]

    async def _keep_table(self, table: KeepTable, run_id: str) -> TableReference:
        name = f"test/{run_id}/{token_hex(16)}.arrow"
        self._tables[name] = Path(table.file).read_bytes()
        return replace(table.reference, stored=name)

    async def _fetch_table(self, reference: TableReference, copy: Path) -> Path:
        copy.write_bytes(self._tables[reference.stored or ""])
        return copy

    async def _ask_planner(self, query: PlannerQuery) -> ValuesGiven:
        *statuses, given = self._planner.feed(query)
        self.undelivered += statuses
        assert isinstance(given, ValuesGiven)
        return given

    def _secret(self, name: str) -> str:
        if key_of(name) not in self._given_secrets:
            raise UsageError(f"The secret {name!r} is not set. Give it in `secrets`.")
        return self._given_secrets[key_of(name)]

    async def _variables(self) -> Mapping[str, Any]:
        return self._given_variables

    async def _set_variable(self, change: VariableSet, by: TaskReady) -> None:
        if change.value is None:
            self._given_variables.pop(change.name, None)
        else:
            self._given_variables[change.name] = msgspec.json.decode(change.value)

    async def _updates_of(self, asset: str) -> bytes:
        return b"[]"


class InlineRunner(InlineResponder):
    def __init__(
        self,
        planner: Driver,
        project: Project,
        variables: Mapping[str, Any],
        secrets: Mapping[str, str],
    ) -> None:
        super().__init__(planner, variables, secrets)
        self._project = project
        self._deferred: dict[tuple[str, str, int], tuple[TaskReady, InlineDeferral]] = {}

    def execute(self, ready: TaskReady) -> Result:
        self.ready = ready
        (baseline := Baseline()).take()
        with tempfile.TemporaryDirectory(prefix="headrace-") as scratch:
            try:
                with baseline.watching_imports(str(self._project.code_dir)):
                    finished = self._run(ready, scratch)
            finally:
                baseline.restore()
        return _run_now(self.result_of(finished))

    def withdraw_deferrals(self) -> None:
        for ready, deferral in self._deferred.values():
            self.ready = ready
            deferral.withdraw()

    def _run(self, ready: TaskReady, scratch: str) -> Finished:
        """Run to the attempt's end. A deferral gets a short turn, and is rescheduled as a poll."""
        attempt, key = ready.attempt, (ready.attempt.run_id, ready.task, ready.number)
        work, code_dir = self._planner.unpack(ready.work), str(self._project.code_dir)
        start = Start(attempt, ready.task, ready.number, work, code_dir, scratch)
        _, deferral = self._deferred.pop(key, (None, None))
        while True:
            if deferral is None:
                with _printing_any_text():
                    finished = run_attempt(start, self.ask, self._find_code, _FAILURES)
            elif (ended := deferral.take_a_turn()) is None:
                self._deferred[key] = ready, deferral
                return Finished(Outcome.RESCHEDULED, again_after=_TURN_SECONDS)
            else:
                finished = ended
            if finished.checkpoint is None:
                return finished
            start = replace(start, saved_state=finished.checkpoint.state)
            deferral = None if deferral else InlineDeferral(start, self.ask, self._find_code)

    def _find_code(self, code_dir: Path, workflow: str, node: str, task: Task) -> Code:
        return self._project.workflows[workflow].code[node]

    def as_given(self, status: TaskStatus, result: Any, values: Any) -> tuple[Any, dict[str, Any]]:
        """For the test to assert on. What could pass as JSON data, such as a tuple, is left so."""
        flow = self._project.flow_of(status.workflow)
        shape = flow.given_by(Output(status.node)) if flow else ANY
        shape = shape if needs_annotation(shape) else ANY
        notes, task = (values or {}).get(TYPE_NOTES, {}), flow and flow.tasks.get(status.node)
        names, named = names_around(task.function) if task else {}, without_notes(values)
        for key, data in named.items():
            with suppress(BadValue):  # its class is not a variable of the task's file
                given = shape_in(notes.get(key), key, names)
                named[key] = take(self._with_tables(data), key, ANY, given)
        return take(self._with_tables(result), "The result", ANY, shape), named

    def _with_tables(self, data: Any) -> Any:
        def inlined(reference: TableReference) -> Any:
            content = self._tables.get(reference.stored or "", reference.inline)
            return {TABLE: msgspec.to_builtins(replace(reference, inline=content))}

        return with_tables_as(inlined, data) if self._tables else data


def _run_now(coroutine: Coroutine[None, None, _T]) -> _T:
    """Needs no event loop, as nothing here waits. The task that asks may be running its own."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        return cast(_T, done.value)
    raise AssertionError("An inline answer must not wait.")


@contextmanager
def _printing_any_text() -> Iterator[None]:
    """As in a worker, where a character that the locale lacks fails no task."""
    with ExitStack() as undo:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                undo.callback(stream.reconfigure, errors=stream.errors)
                stream.reconfigure(errors="backslashreplace")
        yield
