"""Turns statuses into one START and one end for each run, each repair and each attempt.

The statuses of runs and those of tasks are not ordered against each other. A timer fires once all
earlier input is read, so one holds back the tasks that are read before their run, and another
holds back a run's end until its tasks' are read.
"""

from collections.abc import Sequence
from datetime import datetime
from itertools import islice
from typing import Any, TypeAlias

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from headrace_events.messages.payloads import Payload
from headrace_events.messages.public import RunStatus, TaskStatus
from headrace_events.processor.step import SOON, Step, Table
from headrace_events.processor.stored_catalog import StoredCatalog
from headrace_model.address import ROOT, Address
from headrace_model.partitions import period_of
from headrace_model.spec import Loop, Map, Task
from headrace_model.states import MARKED, RunState, TaskState
from headrace_notifier.core.lineage import backlog
from headrace_notifier.core.lineage.backlog import AttemptName, EventType, LineageEvent, RunName
from headrace_notifier.core.lineage.datasets import Dataset
from headrace_notifier.core.lineage.declared import Options
from headrace_notifier.core.lineage.versions import Versions
from headrace_notifier.core.notification import truncated
from headrace_notifier.core.outbox import key_of

_ROWS_PER_STEP = 200
_MOST_OUTPUTS = 200  # of a run. Its tasks' own events have them all
_ENDS: dict[str, EventType] = {"success": "COMPLETE", "failed": "FAIL", "timed_out": "FAIL"}


class OpenRun(Struct, frozen=True):
    start: LineageEvent
    outputs: tuple[Dataset, ...] = ()  # of the tasks that have succeeded


class LastAttempt(Struct, frozen=True, omit_defaults=True):
    """Of a task that has not ended."""

    node: str
    name: AttemptName
    has_ended: bool = False  # and so the task waits for a retry


class Held(Struct, frozen=True):
    """The numbers of a run's task statuses that are held back."""

    first: int = 0
    end: int = 0


class ReleaseTasks(Struct, frozen=True, tag="LineageRelease"):
    run: str


class EndRun(Struct, frozen=True, tag="LineageEnd"):
    run: str
    time: datetime
    state: RunState
    reason: str | None


class _RunEvent(Struct):
    kind: str
    name: str


LineageTimer: TypeAlias = ReleaseTasks | EndRun

_RUNS = Table("lineage-run", OpenRun)
_ATTEMPTS = Table("lineage-attempt", LastAttempt)
_HELD = Table("lineage-held", Held)
_HELD_STATUSES = Table("lineage-status", TaskStatus)


class Reporter:
    def __init__(self, catalog: StoredCatalog, options: Options) -> None:
        self.versions = Versions(catalog, options)
        self._namespace = options.namespace

    def handle(self, step: Step, event: Any) -> None:
        match event:
            case TaskStatus() if _may_matter(event):
                run = _key(event)
                if step.get(_RUNS, run) and not step.get(_HELD, run):
                    self._on_task(step, run, event)
                else:
                    _hold(step, run, event)
            case RunStatus():
                self._on_run(step, event)
            case ReleaseTasks(run):
                self._release(step, run)
            case EndRun():
                self._end_run(step, event)
            case backlog.Tried():
                backlog.on_tried(step, event)

    def _on_run(self, step: Step, status: RunStatus) -> None:
        run = _key(status)
        if not step.get(_RUNS, run):
            if status.state not in (RunState.RUNNING, RunState.SUCCESS, RunState.FAILED):
                return  # it has not begun
            backlog.enqueue(step, start := self._start_of(step, status))
            step.put(_RUNS, run, OpenRun(start))
        if status.state.ended:
            end = EndRun(run, status.time, status.state, truncated(status.reason))
            step.set_timer(f"lineage-end/{run}", step.now, end)

    def _start_of(self, step: Step, status: RunStatus) -> LineageEvent:
        declared = self.versions.declared(step, status.workflow, status.version)
        events: Sequence[_RunEvent] = ()
        if declared.watches_files or status.parent_run_id:
            json = step.unpack(Payload(status.events, status.events_blob))
            events = msgspec.json.decode(json, type=list[_RunEvent] | None) or ()
        caller = next((each.name for each in events if each.kind == "parent"), None)
        parent_id = status.parent_run_id
        period = period_of(status.partition, status.period, status.timezone or "UTC")
        return LineageEvent(
            "START",
            status.time,
            RunName(self._namespace, status.workflow, status.run_id, status.repairs),
            status.version,
            nominal_start=period.start if period else status.logical_time,
            nominal_end=period.end if period else None,
            partition=status.partition,
            parent=RunName(self._namespace, caller, parent_id) if caller and parent_id else None,
            inputs=declared.inputs_of_run([each.name for each in events if each.kind == "file"]),
        )

    def _end_run(self, step: Step, end: EndRun) -> None:
        if (run := step.get(_RUNS, end.run)) is None:
            return None
        timer = f"lineage-end/{end.run}"
        if step.get(_HELD, end.run):
            self._release(step, end.run)
            return step.set_timer(timer, SOON, end)
        # A run that the planner abandons ends before its tasks, which may never end.
        left = list(islice(step.scan(_ATTEMPTS, f"{end.run}/"), _ROWS_PER_STEP))
        for key, attempt in left:
            step.delete(_ATTEMPTS, key)
            if not attempt.has_ended:
                event = self._event_of(step, run, attempt, end.time)
                backlog.enqueue(step, _as_end(event, TaskState.CANCELLED, None))
        if left:
            return step.set_timer(timer, SOON, end)
        step.delete(_RUNS, end.run)
        event = replace(run.start, time=end.time, outputs=run.outputs)
        backlog.enqueue(step, _as_end(event, end.state, end.reason))
        return None

    def _release(self, step: Step, run: str) -> None:
        if (held := step.get(_HELD, run)) is None:
            return
        stop = min(held.first + _ROWS_PER_STEP, held.end)
        for number in range(held.first, stop):
            key = f"{run}/{key_of(number)}"
            if step.get(_RUNS, run):  # or else it began before the setting, or is over
                self._on_task(step, run, step.require(_HELD_STATUSES, key))
            step.delete(_HELD_STATUSES, key)
        if stop == held.end:
            step.delete(_HELD, run)
        else:
            step.put(_HELD, run, Held(stop, held.end))
            step.set_timer(f"lineage-release/{run}", SOON, ReleaseTasks(run))

    def _on_task(self, step: Step, run_key: str, status: TaskStatus) -> None:
        run, key = step.require(_RUNS, run_key), f"{run_key}/{status.node}/{status.indexes}"
        attempt = step.get(_ATTEMPTS, key)
        is_new = not attempt or (attempt.has_ended and attempt.name.number < status.attempts)
        if is_new and self._has_begun(step, status):
            task = status.task.removesuffix(Address(ROOT, status.indexes).label(""))
            attempt = LastAttempt(status.node, AttemptName(task, status.indexes, status.attempts))
            backlog.enqueue(step, self._event_of(step, run, attempt, status.time))
            step.put(_ATTEMPTS, key, attempt)
        if attempt and not attempt.has_ended and (status.state.ended or status.retry_at):
            self._end_attempt(step, run_key, attempt, status)
            name = replace(attempt.name, number=status.attempts)
            step.put(_ATTEMPTS, key, LastAttempt(status.node, name, has_ended=True))
        if attempt and status.state.ended:
            step.delete(_ATTEMPTS, key)

    def _has_begun(self, step: Step, status: TaskStatus) -> bool:
        """An attempt may also fail before it runs, as for want of an input."""
        node = self.versions.declared(step, status.workflow, status.version).nodes.get(status.node)
        if node and isinstance(node.body, Map | Loop):
            return False  # the tasks in it do the work
        if status.state is TaskState.WAITING and not status.retry_at:
            # An approval or a child run needs no runner, so it starts by waiting.
            return not (node and isinstance(node.body, Task))
        has_result = status.state in _ENDS and status.reason != MARKED
        return has_result or not status.state.ended

    def _end_attempt(
        self, step: Step, run_key: str, attempt: LastAttempt, status: TaskStatus
    ) -> None:
        run = step.require(_RUNS, run_key)
        state = TaskState.FAILED if status.retry_at else status.state
        if status.reason == MARKED:  # its code was stopped, whatever it was marked as
            state = TaskState.CANCELLED
        has_succeeded = state is TaskState.SUCCESS
        result = status.result if has_succeeded else None
        event = self._event_of(step, run, attempt, status.time, result, status.emitted)
        backlog.enqueue(step, _as_end(event, state, truncated(status.error)))
        if has_succeeded and event.outputs:
            outputs = tuple(dict.fromkeys((*run.outputs, *event.outputs)))[:_MOST_OUTPUTS]
            if outputs != run.outputs:
                step.put(_RUNS, run_key, replace(run, outputs=outputs))

    def _event_of(
        self,
        step: Step,
        run: OpenRun,
        attempt: LastAttempt,
        time: datetime,
        result: str | None = None,
        emitted: Sequence[str] = (),
    ) -> LineageEvent:
        declared = self.versions.declared(step, run.start.run.workflow, run.start.version)
        inputs, outputs = declared.of_task(attempt.node, result, emitted)
        return replace(
            run.start, time=time, attempt=attempt.name, parent=None, inputs=inputs, outputs=outputs
        )


def _key(status: RunStatus | TaskStatus) -> str:
    return f"{status.run_id}/{status.repairs}"


def _may_matter(status: TaskStatus) -> bool:
    """A callback, which has a colon in its name, does not."""
    has_begun = status.attempts > 0 and status.state not in (TaskState.PENDING, TaskState.QUEUED)
    return has_begun and ":" not in status.node


def _hold(step: Step, run: str, status: TaskStatus) -> None:
    if (held := step.get(_HELD, run)) is None:
        held = Held()
        step.set_timer(f"lineage-release/{run}", step.now, ReleaseTasks(run))
    step.put(_HELD_STATUSES, f"{run}/{key_of(held.end)}", replace(status, values=None))
    step.put(_HELD, run, Held(held.first, held.end + 1))


def _as_end(event: LineageEvent, state: RunState | TaskState, error: str | None) -> LineageEvent:
    type = _ENDS.get(state, "ABORT")
    error = (error or state.value) if type == "FAIL" else None
    return replace(event, type=type, state=state.value, error=error)
