"""Plays the runner's supervisor, for attempts that are executed in the test's own process."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from headrace.authoring.builder import Code
from headrace_events.masking import Masker
from headrace_events.messages.attempts import (
    AttemptAsks,
    Result,
    TaskReady,
    ValuesGiven,
    ValuesWanted,
)
from headrace_events.payloads import NULL, Payload
from headrace_events.secret_store import key_of
from headrace_model import limits
from headrace_model.spec import Task
from headrace_runner import protocol
from headrace_runner.protocol import Reply
from headrace_runner.supervisor.secrecy import require_no_secret, screened
from headrace_runner.worker.attempt import run_attempt, surroundings_restored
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
        self._planner = planner
        self._project = project
        self._variables = {name.lower(): value for name, value in variables.items()}
        self._secrets = {key_of(name): value for name, value in secrets.items()}
        self._concealed = set(secrets.values())
        self._masker = Masker(self._concealed)

    def execute(self, ready: TaskReady) -> Result:
        self._attempt = ready.attempt
        work, code_dir = self._planner.unpack(ready.work), str(self._project.code_dir)
        with tempfile.TemporaryDirectory(prefix="headrace-") as scratch, surroundings_restored():
            start = protocol.Start(ready.attempt, ready.task, ready.number, work, code_dir, scratch)
            finished = run_attempt(start, self, self._find_code, _FAILURES)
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
                (given,) = self._planner.feed(AttemptAsks(self._attempt, NAME, "", about, enquiry))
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
