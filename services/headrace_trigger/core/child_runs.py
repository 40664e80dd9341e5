"""Requests from one run to another workflow. They pass through here to learn what is deployed."""

from collections.abc import Collection

import msgspec

from headrace_events.installation.catalog import Definition
from headrace_events.messages.cause import Cause
from headrace_events.messages.run_dates import dated, require_clear_hour
from headrace_events.messages.runs import CancelRun, RunRequest, WaitAnswered, WatchRun
from headrace_events.messages.trigger_inbox import FindPartner, StartChild, StopChild
from headrace_events.messages.work import Event
from headrace_events.processor.step import Step
from headrace_model.errors import BadValue, suggest
from headrace_model.states import TaskState
from headrace_trigger.core.run_requests import keeps_own_dates


def start_child(
    step: Step, child: StartChild, definition: Definition | None, deployed: Collection[str]
) -> None:
    parent = child.parent
    if definition is None:
        detail = f"No workflow {child.workflow!r} is deployed. {suggest(child.workflow, deployed)}"
        step.emit(WaitAnswered(parent.workflow, parent, TaskState.FAILED, detail))
        return
    cause = Event(child.run_id, "parent", parent.workflow, {}, step.now, run_id=parent.run_id)
    request = RunRequest(
        child.workflow,
        child.run_id,
        definition.release,
        child.logical_time,
        events=step.pack(msgspec.json.encode([cause])),
        params=child.params,
        partition=child.partition,
        parent=parent,
        parent_waits=child.parent_waits,
        waiting_workflows=child.waiting_workflows,
        backfill=child.backfill,
        key=child.key,
        outlets=child.outlets,
    )
    # Each once, as children may start each other without end.
    dated_by = tuple(dict.fromkeys((*child.dated_by, parent.workflow)))
    has_own_dates = keeps_own_dates(step, definition)
    request = dated(
        request,
        definition.trigger,
        tick=child.logical_time,
        cause=Cause(child.logical_time, child.timezone, child.period, dated_by=dated_by),
        keeps_own_dates=has_own_dates,
    )
    try:
        if not has_own_dates:  # a parent with no zone may pass on an hour that is unclear here
            require_clear_hour(request.partition, definition.trigger, request.timezone)
    except BadValue as problem:
        step.emit(WaitAnswered(parent.workflow, parent, TaskState.FAILED, str(problem)))
    else:
        step.emit(request)


def stop_child(step: Step, child: StopChild) -> None:
    step.emit(CancelRun(child.workflow, child.run_id, child.reason))


def find_partner(step: Step, find: FindPartner, definition: Definition | None) -> None:
    release = definition.release if definition else None
    step.emit(
        WatchRun(
            find.workflow,
            find.logical_time,
            find.waiter,
            find.task,
            release,
            find.withdraw,
            find.key,
            find.partition,
        )
    )
