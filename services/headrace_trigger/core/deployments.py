"""What a deploy does to a workflow's timers and pending events."""

from msgspec.structs import replace

from headrace_events.clock import is_misdated
from headrace_events.installation.catalog import Definition
from headrace_events.messages.operations import DiscardQueued
from headrace_events.messages.runs import WorkflowRemoved
from headrace_events.messages.storage import Deployment
from headrace_events.messages.trigger_inbox import SourceChecked
from headrace_events.messages.work import Event
from headrace_events.processor.step import Step
from headrace_model.names import derive_id
from headrace_model.past_ticks import starts_paused
from headrace_model.triggers import Clock, Continuous, Trigger
from headrace_trigger.core import (
    catching_up,
    continuous,
    deadlines,
    list_ends,
    operations,
    schedules,
    source_health,
)
from headrace_trigger.core.by_key import dropped_groups, rule_changes
from headrace_trigger.core.by_partition import join_cleanup
from headrace_trigger.core.cursors import CURSORS
from headrace_trigger.core.files import ARRIVALS, LAST_ARRIVALS, PARTS
from headrace_trigger.core.paused_events import PAUSES, Pause, paused_by, tell_planner
from headrace_trigger.core.pending_events import PendingEvents
from headrace_trigger.core.user_topics import topics


def apply_changes(
    step: Step, deployment: Deployment, before: Definition | None, after: Definition | None
) -> None:
    """Change only what differs, so that a deploy of new code leaves every timer as it was."""
    if is_misdated(deployment.time, step.now):
        deployment = replace(deployment, time=step.now)
    is_removed = after is None
    if after is None:
        assert before
        after = replace(before, trigger=Trigger())
        step.emit(WorkflowRemoved(after.name))
        if paused_by(step, after.name):
            request = derive_id(deployment.id, after.name)
            step.emit(DiscardQueued(request, after.name, "the deploy that removed the workflow"))
        if step.get(PAUSES, after.name):
            operations.drop_held(step, after, lambda _: True, "A deploy removed the workflow.")
            step.delete(PAUSES, after.name)
    name, old, new = after.name, before.trigger if before else Trigger(), after.trigger
    if old.on is None and starts_paused(new, deployment.time) and not paused_by(step, name):
        pause = step.get(PAUSES, name) or Pause(None)
        step.put(PAUSES, name, replace(pause, paused_by="its first deploy"))
    if not is_removed:  # or its held runs would start before they are discarded
        tell_planner(step, name)
    bounds_moved = (old.start, old.end, old.catchup) != (new.start, new.end, new.catchup)
    if bounds_moved and paused_by(step, name):
        why = "A deploy changed the schedule's dates or catchup during the pause."
        operations.drop_held(step, after, lambda event: _is_unwanted_tick(event, new), why)
    for source in (source for source in old.sources if source not in new.sources):
        if isinstance(source, Clock):
            schedules.disarm(step, replace(after, trigger=old), source, deployment.time)
        elif isinstance(source, Continuous):
            continuous.disarm(step, name)
        elif str(source) not in map(str, new.sources):
            source_health.on_checked(step, SourceChecked(name, str(source)))
            # If the trigger is deployed again later, it starts from that deploy.
            for table in (CURSORS, PARTS, ARRIVALS, LAST_ARRIVALS):
                step.delete(table, f"{name}/{source}")
    for source in new.sources:
        if isinstance(source, Clock) and (source not in old.sources or bounds_moved):
            schedules.arm(step, after, source, deployment.time)
        elif isinstance(source, Continuous) and source not in old.sources:
            continuous.arm(step, name)
    list_ends.on_deploy(step, name, old, new)
    catching_up.on_deploy(step, name, old, new)
    topics.on_deploy(step, name, old, new)
    if old.deadline != new.deadline:
        deadlines.arm(step, after, deployment.time)
    has_changed = old.on and (old.on, old.assets) != (new.on, new.assets)
    if has_changed or (is_removed and step.get(rule_changes.CHANGES, name)):
        _adopt_formula(step, old, after, is_removed=is_removed)


def _adopt_formula(step: Step, old: Trigger, after: Definition, *, is_removed: bool) -> None:
    if is_removed:
        dropped_groups.drop_all(step, after, "A deploy removed the workflow.")
    if rule_changes.on_deploy(step, after, old):
        operations.hold_and_release(step, after.name)
    else:
        PendingEvents(step, after).adopt_formula()
        if is_removed:
            join_cleanup.forget_workflow(step, after.name)


def _is_unwanted_tick(event: Event, trigger: Trigger) -> bool:
    """Whether it is a tick that `trigger` would have skipped during the pause."""
    is_in_span = (trigger.start or event.time) <= event.time <= (trigger.end or event.time)
    return event.kind == "cron" and not (trigger.catchup == "all" and is_in_span)
