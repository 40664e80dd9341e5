"""Keeps one run alive: when it ends the next starts, after a delay if it did not succeed."""

from collections.abc import Sequence
from datetime import timedelta

from msgspec import Struct

from headrace_events.messages.public import RunStatus
from headrace_events.messages.runs import RunRequest
from headrace_events.messages.work import Event
from headrace_events.processor.step import Step, Table
from headrace_model.names import derive_id
from headrace_model.policy import Retries
from headrace_model.states import RunState

KIND = "continuous"
_BACKOFF = Retries(delays=(timedelta(seconds=1),), backoff=2, max_delay=timedelta(minutes=5))


class CurrentRun(Struct, frozen=True):
    run_id: str | None = None
    failures: int = 0


class Continue(Struct, frozen=True, tag=True):
    workflow: str


CURRENT_RUNS = Table("continuous", CurrentRun)


def arm(step: Step, workflow: str) -> None:
    step.put(CURRENT_RUNS, workflow, CurrentRun())
    step.set_timer(f"{workflow}/continue", step.now, Continue(workflow))


def disarm(step: Step, workflow: str) -> None:
    step.delete(CURRENT_RUNS, workflow)
    step.cancel_timer(f"{workflow}/continue")


def next_event(step: Step, workflow: str) -> Event:
    return Event(derive_id(workflow, KIND, step.now), KIND, KIND, {}, step.now)


def note_request(step: Step, request: RunRequest, events: Sequence[Event]) -> None:
    if any(event.kind == KIND and not event.context for event in events):
        failures = step.require(CURRENT_RUNS, request.workflow).failures
        step.put(CURRENT_RUNS, request.workflow, CurrentRun(request.run_id, failures))


def on_run_end(step: Step, status: RunStatus) -> None:
    current = step.get(CURRENT_RUNS, status.workflow)
    if current and current.run_id == status.run_id:
        failures = 0 if status.state is RunState.SUCCESS else current.failures + 1
        delay = _BACKOFF.delay_after(failures, status.run_id) if failures else timedelta(0)
        step.put(CURRENT_RUNS, status.workflow, CurrentRun(None, failures))
        step.set_timer(f"{status.workflow}/continue", step.now + delay, Continue(status.workflow))
