"""Plays the runner's supervisor, for attempts that are executed in the test's own process."""

import io
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from headrace.execution.call import Code
from headrace.execution.process_state.baseline import Baseline
from headrace_events.config.masking import Masker
from headrace_events.config.secret_store import key_of
from headrace_events.messages.attempts import (
    Attempt,
    AttemptAsks,
    Outcome,
    Result,
    TaskReady,
    ValuesGiven,
    ValuesWanted,
)
from headrace_events.messages.base import Message
from headrace_events.messages.payloads import NULL, Payload
from headrace_model import limits
from headrace_model.spec import Task
from headrace_runner import protocol
from headrace_runner.protocol import Finished, Reply
from headrace_runner.supervisor.task_secrets import require_no_secret, screened
from headrace_runner.worker.attempt import run_attempt
from headrace_testing.deferrals import TURN_SECONDS, InlineWait
from headrace_testing.driver import Driver
from headrace_testing.project import Project

NAME = "the test"
# Not all that a worker catches: Ctrl-C, pytest.fail and pytest.skip are meant for the test.
_FAILURES = (Exception, SystemExit)


class InlineRunner:
    def __init__(
        self,
        planner: Driver,
        project: Project,
        variables: Mapping[str, Any],
        secrets: Mapping[str, str],
    ) -> None:
        self.overheard: list[Message] = []  # what else the planner said as it answered a task
        self._planner = planner
        self._project = project
        self._variables = {name.lower(): value for name, value in variables.items()}
        self._secrets = {key_of(name): value for name, value in secrets.items()}
        self._concealed = set(secrets.values())
        self._masker = Masker(self._concealed)
        self._waits: dict[tuple[str, str, int], tuple[Attempt, InlineWait]] = {}

    def execute(self, ready: TaskReady) -> Result:
        self._attempt = ready.attempt
        (baseline := Baseline()).take()
        with tempfile.TemporaryDirectory(prefix="headrace-") as scratch:
            try:
                with baseline.watching_imports(str(self._project.code_dir)):
                    finished = self._go_on(ready, scratch)
            finally:
                baseline.restore()
        finished = screened(finished, self._masker)
        return Result(
            finished.outcome,
            self._pack(finished.result),
            self._pack(finished.values),
            finished.chosen,
            self._pack(finished.emits),
            finished.error,
            finished.retryable,
            finished.again_after,
        )

    def withdraw_waits(self) -> None:
        for attempt, wait in self._waits.values():
            self._attempt = attempt
            wait.withdraw()

    def _go_on(self, ready: TaskReady, scratch: str) -> Finished:
        """To the attempt's end, or for one turn of its wait, which the planner takes for a poll."""
        attempt, key = ready.attempt, (ready.attempt.run_id, ready.task, ready.number)
        work, code_dir = self._planner.unpack(ready.work), str(self._project.code_dir)
        start = protocol.Start(attempt, ready.task, ready.number, work, code_dir, scratch)
        _, wait = self._waits.pop(key, (None, None))
        while True:
            if wait is None:
                with _printing_any_text():
                    finished = run_attempt(start, self, self._find_code, _FAILURES)
            elif (ended := wait.take_a_turn()) is None:
                self._waits[key] = attempt, wait
                return Finished(Outcome.RESCHEDULED, again_after=TURN_SECONDS)
            else:
                finished = ended
            if finished.checkpoint is None:
                return finished
            start = replace(start, carried=finished.checkpoint.state)
            wait = None if wait else InlineWait(start, self.ask, self._find_code)

    def note_begun(self) -> None:
        """No timeout starts: an attempt takes none of the test's time."""

    def ask(self, question: protocol.Question) -> Reply:
        match question:
            case protocol.WantBlob(blob):
                return Reply(self._planner.unpack(Payload(blob=blob)))
            case protocol.WantValues(task):
                (given,) = self._planner.feed(ValuesWanted(self._attempt, NAME, "", task))
                assert isinstance(given, ValuesGiven)
                return Reply(self._planner.unpack(given.values or NULL), given.error, given.state)
            case protocol.WantVariables():
                return Reply(self._variables)
            case protocol.WantSecret(name):
                if (value := self._secrets.get(key_of(name))) is None:
                    return Reply(error=f"The secret {name!r} is not set. Give it in `secrets`.")
                return Reply(value.encode(errors="surrogateescape"))
            case protocol.Enquire(json, about):
                require_no_secret("What the task keeps for later", json.decode(), self._masker)
                about, enquiry = about or self._attempt.workflow, self._pack(json) or NULL
                asks = AttemptAsks(self._attempt, NAME, "", about, enquiry)
                *statuses, given = self._planner.feed(asks)
                self.overheard += statuses
                assert isinstance(given, ValuesGiven)
                return Reply(self._planner.unpack(given.values or NULL), given.error)
            case protocol.Conceal(values):
                self._concealed.update(values)
                self._masker = Masker(self._concealed)
                return Reply()
            case protocol.SetVariable(name, text):
                require_no_secret(f"The variable {name!r}", text or "", self._masker)
                self._variables.pop(name, None)
                self._variables |= {} if text is None else {name: msgspec.json.decode(text)}
                return Reply()
            case protocol.WantUpdates():
                return Reply(b"[]")

    def _find_code(self, code_dir: Path, workflow: str, node: str, task: Task) -> Code:
        return self._project.workflows[workflow].code[node]

    def _pack(self, json: bytes | None) -> Payload | None:
        if json is None:
            return None
        is_small = len(json) <= limits.INLINE_BYTES
        return Payload(json.decode()) if is_small else self._planner.pack(json)


@contextmanager
def _printing_any_text() -> Iterator[None]:
    """As in a worker, where a character that the locale lacks fails no task."""
    with ExitStack() as undo:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                undo.callback(stream.reconfigure, errors=stream.errors)
                stream.reconfigure(errors="backslashreplace")
        yield
