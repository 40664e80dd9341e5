"""The planner's core with the test playing dispatcher, runners and trigger service."""

import json
from pathlib import Path

import msgspec
import pytest

from headrace.authoring.workflows import DEFINED_WORKFLOWS, WorkflowFunction
from headrace_events.messages.attempts import (
    AttemptEnded,
    Outcome,
    Result,
    TaskAssigned,
    TaskReady,
    TaskWithdrawn,
)
from headrace_events.messages.payloads import Blob, Payload, digest_of
from headrace_events.messages.public import RunStatus, TaskStatus
from headrace_events.messages.runs import Release, RunRequest
from headrace_events.messages.trigger_inbox import FindPartner, StartChild, StopChild
from headrace_events.messages.work import Work
from headrace_model.triggers import Trigger
from headrace_model.validation import validate
from headrace_planner.core.planner import Planner
from headrace_planner.core.work_items import TimerEvent
from headrace_runner.supervisor.assignments import Assignment
from headrace_trigger.core import child_runs
from tests.support.cores import Driver
from tests.support.paths import CASES

BUNDLE = Blob("bundle", "bundle", 0, 0, 0)


def recorded(name):
    if not (CASES / name).exists():
        pytest.skip(f"the recorded cases are not beside this checkout: ../shared/cases/{name}")
    return [json.loads(line) for line in (CASES / name).read_text().splitlines()]


def build(workflow):
    DEFINED_WORKFLOWS.clear()
    spec = workflow.build(str(Path(__file__).parents[1]), "flows.py").spec
    validate(spec)
    return spec


def success(result=None, chosen=None, **values):
    as_json = Payload(json.dumps(values)) if values else None
    return Result(Outcome.SUCCEEDED, Payload(json.dumps(result)), as_json, chosen)


def failure(error="boom", **more):
    return Result(Outcome.FAILED, error=error, **more)


SKIP = Result(Outcome.SKIPPED)


class Planning:
    def __init__(self, *workflows):
        self.driver = Driver(lambda step: Planner(), TimerEvent)
        self.releases = {}
        self.out = {}  # attempts sent and not yet answered, by run id and task
        self.withdrawn = []
        self.tasks = {}  # the latest status, by run id and task
        self.runs = {}
        self.messages = []
        for each in workflows:
            self.deploy(build(each) if isinstance(each, WorkflowFunction) else each)

    def deploy(self, spec):
        encoded = msgspec.json.encode(spec)
        self.releases[spec.name] = Release(digest_of(encoded), self.driver.pack(encoded), BUNDLE)

    def request(self, run_id="r", workflow=None, events=(), params=None, **more):
        workflow = workflow or next(iter(self.releases))
        more.setdefault("logical_time", self.driver.now)
        return RunRequest(
            workflow,
            run_id,
            self.releases[workflow],
            events=Payload(json.dumps(list(events))),
            params=json.dumps(params or {}),
            **more,
        )

    def start(self, *args, **kwargs):
        self.send(self.request(*args, **kwargs))
        return self

    def send(self, event):
        self.note(self.driver.send(event))

    def advance(self, seconds):
        self.note(self.driver.advance(seconds))

    def end(self, task, result=None, run_id="r"):
        ready = self.out.pop((run_id, task))
        self.send(AttemptEnded(ready.attempt, self.driver.now, result or success()))

    def go_on(self, ready, result):
        """The end of an attempt whose runner goes on to its successor, if it may."""
        held = Assignment(TaskAssigned("runner", 1, ready), time=0)
        if goes_on := held.go_on(result, now=0):
            self.out[ready.attempt.run_id, held.ready.task] = held.ready
        return AttemptEnded(ready.attempt, self.driver.now, result, goes_on=goes_on)

    def finish(self, behave=lambda ready: success()):
        while self.out:
            (run_id, task), ready = next(iter(self.out.items()))
            self.end(task, behave(ready), run_id)

    def note(self, messages):
        self.messages += messages
        for message in messages:
            match message:
                case TaskReady():
                    self.out[message.attempt.run_id, message.task] = message
                case TaskWithdrawn():
                    self.withdrawn.append(message.attempt)
                case TaskStatus():
                    self.tasks[message.run_id, message.task] = message
                case RunStatus():
                    self.runs[message.run_id] = message
        for message in messages:
            for event in self._for_the_planner(message):
                self.send(event)

    def _for_the_planner(self, message):
        release = self.releases.get(getattr(message, "workflow", None))
        relay = _Relay(self.driver, release)
        match message:
            case StartChild():
                child_runs.start_child(relay, message, release and relay, self.releases)
            case StopChild():
                child_runs.stop_child(relay, message)
            case FindPartner():
                child_runs.find_partner(relay, message, release and relay)
            case _ if message.topic is RunRequest.topic:
                relay.emit(message)
        return relay.messages

    def running(self, run_id="r"):
        return sorted(task for run, task in self.out if run == run_id)

    def states(self, run_id="r"):
        return {task: s.state.value for (run, task), s in self.tasks.items() if run == run_id}

    def state(self, run_id="r"):
        return self.runs[run_id].state.value

    def status(self, task, run_id="r"):
        return self.tasks[run_id, task]

    def result(self, task, run_id="r"):
        status = self.status(task, run_id)
        return json.loads(self.driver.unpack(Payload(status.result or "null", status.result_blob)))

    def work(self, ready):
        return msgspec.json.decode(self.driver.unpack(ready.work), type=Work)

    def item(self, ready):
        """The items of the innermost map that the task reads."""
        *_, items = self.work(ready).items.values()
        values = [json.loads(self.driver.unpack(item)) for item in items]
        return values[0] if len(values) == 1 else values


class _Relay:
    """Stands in for both the step and the definition that the trigger's relays are given."""

    def __init__(self, driver, release):
        self.now = driver.now
        self.unpack = driver.unpack
        self.name = "child"
        self.trigger = Trigger()
        self.release = release
        self.messages = []
        self.emit = self.messages.append

    def pack(self, json):
        return Payload(json.decode())

    def look_up(self, index, key):
        return None

    def set_index(self, index, key, row):
        pass
