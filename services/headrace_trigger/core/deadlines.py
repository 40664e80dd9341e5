"""Raises `late` when a workflow has not succeeded since its last deadline."""

from datetime import datetime

from msgspec import Struct

from headrace_events.catalog import Definition
from headrace_events.messages.public import Alert, RunStatus
from headrace_events.processor.step import Step, Table
from headrace_model.moments import tick_after
from headrace_model.names import derive_id
from headrace_model.states import RunState
from headrace_trigger.core.joining import Joiner


class Deadline(Struct, frozen=True, tag=True):
    workflow: str
    opened: datetime
    at: datetime


class LatestRun(Struct, frozen=True):
    run_id: str
    state: RunState
    time: datetime


LATEST_RUNS = Table("latest-run", LatestRun)
SUCCESSES = Table("latest-success", datetime)
MET = Table("met", bool)  # workflow/deadline


def arm(step: Step, definition: Definition, after: datetime) -> None:
    name, deadline = definition.name, definition.trigger.deadline
    if deadline and (at := tick_after(deadline, after)):
        step.set_timer(f"{name}/deadline", at, Deadline(name, after, at))
        success = step.get(SUCCESSES, name)
        if success and tick_after(deadline, success) == at:  # as after an edit of the deadline
            step.put(MET, _key(name, at), True)
    else:
        step.cancel_timer(f"{name}/deadline")


def note_status(step: Step, definition: Definition, status: RunStatus) -> None:
    deadline = definition.trigger.deadline
    if deadline is None or status.state is RunState.SKIPPED or status.backfill:
        return
    step.put(LATEST_RUNS, definition.name, LatestRun(status.run_id, status.state, status.time))
    # By the time of the success, not of our hearing of it: we may have been down.
    if status.state is RunState.SUCCESS and (at := tick_after(deadline, status.time)):
        step.put(MET, _key(definition.name, at), True)
        step.put(SUCCESSES, definition.name, status.time)


def on_deadline(step: Step, definition: Definition, deadline: Deadline) -> None:
    name, trigger = definition.name, definition.trigger
    arm(step, definition, deadline.at)
    if step.get(MET, _key(name, deadline.at)):
        step.delete(MET, _key(name, deadline.at))
    elif (trigger.start or deadline.at) <= deadline.at <= (trigger.end or deadline.at):
        step.emit(_late(step, definition, deadline))


def _late(step: Step, definition: Definition, deadline: Deadline) -> Alert:
    name = definition.name
    id = derive_id(name, "late", deadline.at)
    reason = f"No run had succeeded by {deadline.at.isoformat()}."
    latest = step.get(LATEST_RUNS, name)
    if latest and (latest.time > deadline.opened or not latest.state.ended):
        reason += f" Its latest run, {latest.run_id}, is in the state {latest.state}."
        return Alert(id, step.now, name, "late", reason, latest.run_id)
    missing = tuple(Joiner(step, definition).missing())
    reason += f" Missing: {', '.join(missing)}." if missing else " None was started."
    return Alert(id, step.now, name, "late", reason, triggers=missing)


def _key(workflow: str, at: datetime) -> str:
    return f"{workflow}/{at.isoformat()}"
