"""Raises `late` when nothing has succeeded since the last deadline, or only old dates have."""

from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from headrace_events.clock import Jump
from headrace_events.installation.catalog import Definition
from headrace_events.messages.public import Alert, RunStatus
from headrace_events.processor.step import AtTimeOfDay, Step, Table
from headrace_model.names import derive_id
from headrace_model.partitions import parse_period
from headrace_model.states import RunState
from headrace_model.times import partition_time, tick_after
from headrace_trigger.core.by_partition.join_sides import JoinSides
from headrace_trigger.core.by_partition.missing_inputs import is_under_way, missing_inputs
from headrace_trigger.core.by_partition.period_matching import matching_of
from headrace_trigger.core.pending_events import PendingEvents
from headrace_trigger.core.schedules import HELD_AFTER_JUMP


class Deadline(AtTimeOfDay, frozen=True, tag=True, omit_defaults=True):
    workflow: str
    opened: datetime
    at: datetime
    is_passed_over: bool = False  # by a jump of the clock. It then stands for all that were


class LatestRun(Struct, frozen=True):
    run_id: str
    state: RunState
    time: datetime


LATEST_RUNS = Table("latest-run", LatestRun)
SUCCESSES = Table("latest-success", datetime)
MET = Table("met", bool)  # workflow/deadline: a run succeeded in time for it
# These two are by workflow, or by workflow/segment.
NEWEST_DONE = Table("newest-done", datetime)  # of the dated partitions that have succeeded
NEWEST_CHECKED = Table("newest-judged", datetime)  # of those that an earlier deadline was about


def arm(step: Step, definition: Definition, after: datetime) -> None:
    name, deadline = definition.name, definition.trigger.deadline
    if deadline and (at := tick_after(deadline, after)):
        step.set_timer(f"{name}/deadline", at, Deadline(name, after, at))
        success = step.get(SUCCESSES, name)
        if success and tick_after(deadline, success) == at:  # as after an edit of the deadline
            step.put(MET, _key(name, at), True)
    else:
        step.cancel_timer(f"{name}/deadline")


def on_clock_jump(step: Step, definition: Definition, jump: Jump) -> None:
    if timer := step.timer(name := f"{definition.name}/deadline"):
        if timer.event.at <= jump.to:
            held = replace(timer.event, is_passed_over=True)
            step.set_timer(name, jump.to + HELD_AFTER_JUMP, held)
        elif not jump.is_forward:
            arm(step, definition, jump.to)


def note_status(step: Step, definition: Definition, status: RunStatus) -> None:
    deadline = definition.trigger.deadline
    if deadline is None or status.state is RunState.SKIPPED or status.backfill:
        return
    step.put(LATEST_RUNS, definition.name, LatestRun(status.run_id, status.state, status.time))
    # The time of the success counts, as this service may read of it much later.
    if status.state is RunState.SUCCESS and (at := tick_after(deadline, status.time)):
        step.put(MET, _key(definition.name, at), True)
        step.put(SUCCESSES, definition.name, status.time)
        series, day = _date_of(status.partition, definition)
        if day:
            step.put(NEWEST_DONE, series, max(day, step.get(NEWEST_DONE, series) or day))


def on_deadline(step: Step, definition: Definition, deadline: Deadline) -> None:
    name, trigger = definition.name, definition.trigger
    arm(step, definition, step.now if deadline.is_passed_over else deadline.at)
    if has_success := bool(step.get(MET, _key(name, deadline.at))):
        step.delete(MET, _key(name, deadline.at))
    is_behind = _is_behind(step, definition, deadline, has_success)
    is_due = (trigger.start or deadline.at) <= deadline.at <= (trigger.end or deadline.at)
    if is_due and (is_behind or not has_success):
        step.emit(_late(step, definition, deadline, has_success))


def _is_behind(step: Step, definition: Definition, deadline: Deadline, has_success: bool) -> bool:
    """Whether a new date still waits for an input, while no new date of its segment has succeeded.

    Yesterday's late run, a correction or a refilled month must not hide that today is late.
    """
    name, pending = definition.name, PendingEvents(step, definition)
    due: dict[str, list[datetime]] = {key: [] for key, _ in step.scan(NEWEST_DONE, f"{name}/")}
    due[name] = []
    for partition in pending.waiting_partitions():
        series, day = _date_of(partition, definition)
        if day and day <= deadline.at and not is_under_way(pending.sides, partition, deadline.at):
            due.setdefault(series, []).append(day)
    is_behind = False
    for series, days in due.items():
        done, checked = step.get(NEWEST_DONE, series), step.get(NEWEST_CHECKED, series)
        newest = max(filter(None, (done, checked)), default=None)
        # A run with no partition has no date, but it is a success of the workflow as a whole.
        has_progressed = has_success and (newest != checked or (series == name and not checked))
        new = (day for day in days if not newest or day > newest)
        overdue = None if has_progressed else min(new, default=None)
        if (about := overdue or newest) and about != checked:
            step.put(NEWEST_CHECKED, series, about)
        is_behind |= overdue is not None
    return is_behind


def _date_of(partition: str | None, definition: Definition) -> tuple[str, datetime | None]:
    """The key of the partition's segment, and its date if it has one."""
    name, deadline = definition.name, definition.trigger.deadline
    if not (deadline and partition):
        return name, None
    declared = matching_of(definition.trigger).period_of(partition)
    if period := declared or parse_period(partition, deadline.timezone):
        return f"{name}/{period.segment}" if period.segment else name, period.start
    return name, partition_time(partition, deadline.timezone)


def _late(step: Step, definition: Definition, deadline: Deadline, has_success: bool) -> Alert:
    name = definition.name
    id = derive_id(name, "late", deadline.at)
    which = "Only runs for earlier dates or other segments" if has_success else "No run"
    reason = f"{which} had succeeded by {deadline.at.isoformat()}."
    latest = step.get(LATEST_RUNS, name)
    if latest and not has_success and (latest.time > deadline.opened or not latest.state.ended):
        reason += f" Its latest run, {latest.run_id}, is in the state {latest.state}."
        return Alert(id, step.now, name, "late", reason, latest.run_id)
    missing = tuple(missing_inputs(JoinSides(step, definition), deadline.at, only_ended=True))
    reason += f" Missing: {', '.join(missing)}." if missing else " None was started."
    return Alert(id, step.now, name, "late", reason, triggers=missing)


def _key(workflow: str, at: datetime) -> str:
    return f"{workflow}/{at.isoformat()}"
