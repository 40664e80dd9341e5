"""What is failing, late or waiting now. Every reason is one that a service gave."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from headrace.history.alerts import OpenAlert
from headrace.history.runs import ActiveRuns
from headrace_console.pages.views.formatting import counted
from headrace_console.pages.views.links import run_url, workflow_url
from headrace_events.messages.public import RunStatus, TaskStatus
from headrace_events.messages.replies import DispatchState, TriggerState
from headrace_model.policy import EVERY_QUEUE

APPROVAL = "for approval: "


class Concern(NamedTuple):
    subject: str
    text: str
    link: str
    since: datetime | float | None = None


def failed_run(run: RunStatus) -> Concern:
    return Concern(run.workflow, run.reason or "It failed.", run_url(run.run_id), run.time)


def unreadable_sources(states: Iterable[TriggerState]) -> Iterator[Concern]:
    for state in states:
        for error in state.errors.values():
            yield Concern(state.workflow, error, workflow_url(state.workflow))


def alert(alert: OpenAlert) -> Concern:
    workflow, time, reason, run_id = alert
    return Concern(workflow, reason, run_url(run_id) if run_id else workflow_url(workflow), time)


def waiting_tasks(statuses: Iterable[TaskStatus]) -> Iterator[Concern]:
    """Those that wait for a person come first."""
    for status in sorted(statuses, key=lambda each: not (each.reason or "").startswith(APPROVAL)):
        verb = "will" if status.retry_at else "waits"
        text = f"{status.task} {verb} {status.reason or ''}"
        yield Concern(status.workflow, text, run_url(status.run_id, status.task), status.time)


def queued_runs(runs: ActiveRuns) -> Concern:
    link = f"{workflow_url(runs.workflow)}/runs?state=queued"
    return Concern(runs.workflow, f"{counted(runs.number, 'run')} queued.", link, runs.since)


def pending_events(states: Iterable[TriggerState]) -> Iterator[Concern]:
    for state in states:
        if state.pending:
            cause = "It is paused" if state.paused_by else f"It lacks {', '.join(state.missing)}"
            text = f"{cause}, with {counted(state.pending, 'event')} pending."
            yield Concern(state.workflow, text, workflow_url(state.workflow))


def held_up(dispatch: DispatchState) -> Iterator[Concern]:
    served = {queue for runner in dispatch.runners for queue in runner.queues}
    for queue, count in dispatch.waiting.items():
        if count and served.isdisjoint((queue, EVERY_QUEUE)):
            text = f"No runner serves it, for {counted(count, 'task')}."
            yield Concern(f"The queue {queue}", text, "/runners")
    for pool in dispatch.pools:
        if pool.waiting and pool.busy >= pool.slots:
            text = f"It is full, with {counted(pool.waiting, 'task')} waiting."
            yield Concern(f"The pool {pool.name}", text, "/runners")
