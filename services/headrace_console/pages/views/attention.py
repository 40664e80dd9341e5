"""What is failing, late or waiting now. Every reason is one that a service gave."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from headrace.client.topic_lags import describe_lag
from headrace.history.alerts import OpenAlert
from headrace.history.documents import Backlog
from headrace_console.pages.views.formatting import pluralized
from headrace_console.pages.views.links import run_url, workflow_url
from headrace_events.messages.public import RunStatus, TaskStatus
from headrace_events.messages.replies import DispatchState, TriggerState
from headrace_model.approvals import FOR_APPROVAL
from headrace_model.policy import EVERY_QUEUE


class AttentionItem(NamedTuple):
    subject: str
    text: str
    link: str
    since: datetime | float | None = None


def failed_run(run: RunStatus) -> AttentionItem:
    return AttentionItem(run.workflow, run.reason or "It failed.", run_url(run.run_id), run.time)


def unreadable_sources(states: Iterable[TriggerState]) -> Iterator[AttentionItem]:
    for state in states:
        for error in state.errors.values():
            yield AttentionItem(state.workflow, error, workflow_url(state.workflow))


def alert(alert: OpenAlert) -> AttentionItem:
    link = run_url(alert.run_id) if alert.run_id else workflow_url(alert.workflow)
    return AttentionItem(alert.workflow, alert.reason, link, alert.time)


def waiting_tasks(statuses: Iterable[TaskStatus]) -> Iterator[AttentionItem]:
    """Those that wait for a person come first."""
    for status in sorted(statuses, key=lambda it: not (it.reason or "").startswith(FOR_APPROVAL)):
        verb = "will" if status.retry_at else "waits"
        text = f"{status.task} {verb} {status.reason or ''}"
        yield AttentionItem(status.workflow, text, run_url(status.run_id, status.task), status.time)


def queued_runs(backlog: Backlog, state: TriggerState | None) -> AttentionItem:
    link = f"{workflow_url(backlog.workflow)}/runs?state=queued"
    text = f"{pluralized(backlog.runs, 'run')} queued."
    if backlog.is_falling_behind and not (state and state.paused_by):
        text += " It is falling behind its schedule."
    return AttentionItem(backlog.workflow, text, link, backlog.since.timestamp())


def unread_records(states: Iterable[TriggerState]) -> Iterator[AttentionItem]:
    for state in states:
        for lag in state.topics:
            if lag.records:
                text = f"{describe_lag(lag)}."
                yield AttentionItem(state.workflow, text, workflow_url(state.workflow))


def pending_events(states: Iterable[TriggerState]) -> Iterator[AttentionItem]:
    for state in states:
        # An open batch closes by itself, and a day ends by itself, so they need no attention.
        if state.is_under_way and not state.paused_by:
            continue
        in_batches = 0 if state.paused_by else sum(side.in_batches for side in state.sides)
        if count := state.pending - in_batches:
            cause = f"It lacks {', '.join(state.missing)}"
            if state.paused_by:
                cause = "It is paused"
            elif any(side.unmatched_keys for side in state.sides):
                cause = "Some keys lack one side of its trigger"
            text = f"{cause}, with {pluralized(count, 'event')} pending."
            yield AttentionItem(state.workflow, text, workflow_url(state.workflow))


def blocked_queues_and_pools(dispatch: DispatchState) -> Iterator[AttentionItem]:
    served = {queue for runner in dispatch.runners for queue in runner.queues}
    for queue, count in dispatch.waiting.items():
        if count and served.isdisjoint((queue, EVERY_QUEUE)):
            text = f"No runner serves it, for {pluralized(count, 'task')}."
            yield AttentionItem(f"The queue {queue}", text, "/runners")
    for pool in dispatch.pools:
        if pool.waiting and pool.slots and pool.busy >= pool.slots:
            text = f"It is full, with {pluralized(pool.waiting, 'task')} waiting."
            yield AttentionItem(f"The pool {pool.name}", text, "/runners")
