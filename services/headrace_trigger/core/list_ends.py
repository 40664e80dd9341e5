"""A list of times that was cut short is its trigger's error, from two weeks before its end."""

from datetime import timedelta

from headrace_events.messages.trigger_inbox import SourceChecked
from headrace_events.processor.step import AtTimeOfDay, Step
from headrace_model.triggers import Times, Trigger
from headrace_trigger.core import source_health

# Well under the 30 days that a deploy lists at least, so that each deploy ends the error.
_NOTICE = timedelta(days=14)


class CheckListEnd(AtTimeOfDay, frozen=True, tag=True):
    workflow: str


def on_deploy(step: Step, workflow: str, old: Trigger, new: Trigger) -> None:
    before, after = _cut_short(old), _cut_short(new)
    if before and str(before) != str(after):
        source_health.on_checked(step, SourceChecked(workflow, str(before)))
        step.cancel_timer(_timer(workflow))
    check(step, workflow, new)


def check(step: Step, workflow: str, trigger: Trigger) -> None:
    if (times := _cut_short(trigger)) is None:
        return
    last, error = times.listed[-1].at, None
    if step.now < last - _NOTICE:
        step.set_timer(_timer(workflow), last - _NOTICE, CheckListEnd(workflow))
    else:
        if step.now < last:
            step.set_timer(_timer(workflow), last, CheckListEnd(workflow))
        error = (
            f"The schedule {'will stop' if step.now < last else 'stopped'} after {last.date()}, "
            "the last of its timetable's runs that the deploy listed. Deploy again to list more."
        )
    source_health.on_checked(step, SourceChecked(workflow, str(times), error))


def _cut_short(trigger: Trigger) -> Times | None:
    """A DAG has one timetable, so there is at most one."""
    lists = (clock for clock in trigger.clocks if isinstance(clock, Times))
    return next((each for each in lists if each.is_cut_short), None)


def _timer(workflow: str) -> str:
    return f"{workflow}/list-end"
