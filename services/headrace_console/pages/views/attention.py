"""What is failing, late or waiting now. Every reason is one that a service gave."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from headrace.client.topic_lags import describe_lag
from headrace.history.alerts import OpenAlert
from headrace.history.attempts import IdleTasks
from headrace.history.documents import Backlog
from headrace_console.pages.views.formatting import pluralized
from headrace_console.pages.views.links import run_url, url, workflow_url
from headrace_events.messages.public import RunStatus, TaskStatus
from headrace_events.messages.replies import DispatchState, PoolState, TriggerState
from headrace_model.approvals import FOR_APPROVAL
from headrace_model.policy import EVERY_QUEUE, Policy
from headrace_model.states import RunState

NEEDS_APPROVAL = "approval"  # in a list of runs, it is chosen as a state is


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


def waiting_tasks(nodes: Iterable[IdleTasks]) -> Iterator[AttentionItem]:
    """One entry for all the instances of a node. Those that wait for a person come first."""
    for status, number, runs in sorted(nodes, key=lambda it: not _is_approval(it.first)):
        verb = "will" if status.retry_at else "waits"
        text = f"{status.task} {verb} {status.reason or ''}"
        link = run_url(status.run_id, status.task if number == 1 else status.node)
        if number > 1:
            text = f"{number:,} tasks in {pluralized(runs, 'run')}. {text}"
        if runs > 1:
            state = NEEDS_APPROVAL if _is_approval(status) else RunState.RUNNING
            link = url(f"{workflow_url(status.workflow)}/runs", state=state)
        yield AttentionItem(status.workflow, text, link, status.time)


def _is_approval(status: TaskStatus) -> bool:
    return (status.reason or "").startswith(FOR_APPROVAL)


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
                link = f"{workflow_url(state.workflow)}/stream"
                yield AttentionItem(state.workflow, f"{describe_lag(lag)}.", link, lag.read_up_to)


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
    for queue, count in dispatch.waiting.items():
        serving = [
            each
            for each in dispatch.runners
            if {queue, EVERY_QUEUE} & set(each.queues) and not each.draining
        ]
        if count and all(each.busy >= each.slots for each in serving):
            cause = "Every slot is taken" if serving else "No runner serves it"
            text = f"{cause}, with {pluralized(count, 'task')} waiting."
            yield AttentionItem(f"The queue {queue}", text, "/runners")
    for pool in dispatch.pools:
        if pool.waiting and (limit := _limit_reached(pool)):
            text = f"{limit}, with {pluralized(pool.waiting, 'task')} waiting."
            yield AttentionItem(f"The pool {pool.name}", text, "/runners")


def _limit_reached(pool: PoolState) -> str | None:
    if pool.slots and pool.busy >= pool.slots:
        return f"It allows {pool.slots:,} for each key" if pool.per_key else "It is full"
    return pool.rate and f"It allows {pool.rate}"


def share_of(dispatch: DispatchState, queued: Iterable[tuple[Policy, int]]) -> DispatchState:
    """With only these tasks counted as waiting."""
    queues, pools = Counter[str](), Counter[str]()
    for policy, count in queued:
        queues[policy.queue] += count
        pools.update({limit.name: count for limit in policy.limits})
    return replace(
        dispatch,
        waiting={name: min(count, queues[name]) for name, count in dispatch.waiting.items()},
        pools=[replace(it, waiting=min(it.waiting, pools[it.name])) for it in dispatch.pools],
    )
