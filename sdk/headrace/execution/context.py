"""What task code sees while it runs, and the exceptions that it can raise to end."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol
from zoneinfo import ZoneInfo

import msgspec
from msgspec.structs import replace

from headrace.values.flow import TaskTypes
from headrace.values.passing import give, note_on, shape_in, take
from headrace.values.references import TableHost
from headrace.values.shapes import ANY, names_around, shape_of
from headrace_events.messages.asset_updates import new_update, normalised
from headrace_events.messages.payloads import Payload
from headrace_events.messages.public import AssetUpdate
from headrace_events.messages.reports import StoredReport
from headrace_events.messages.work import Event, RunFacts
from headrace_model import limits
from headrace_model.durations import Duration, parse_duration
from headrace_model.errors import BadValue, UsageError, suggest
from headrace_model.names import derive_id, require_label
from headrace_model.partitions import period_of, periods_updated
from headrace_model.periods import Calendar, Period
from headrace_model.triggers import Clock
from headrace_model.values import REPORTS, TYPE_NOTES

if TYPE_CHECKING:
    from headrace_events.messages.task_queries import TaskQuery


class Skip(Exception):
    """Raise to end the task as skipped."""


class Fail(Exception):
    """Raise to fail the task with no retry."""


class Retry(Exception):
    """Raise to fail this attempt and, if retries are left, choose the wait before the next."""

    def __init__(self, message: str = "", *, after: Duration | None = None) -> None:
        super().__init__(message)
        self.after = None if after is None else parse_duration(after)


class Interval(NamedTuple):
    start: datetime
    end: datetime


class Host(TableHost, Protocol):
    """What a context asks of the process that runs the task."""

    @property
    def calendars(self) -> Mapping[str, Calendar]: ...  # of the project's assets
    def load(self, payload: Payload | None) -> Any: ...
    def value_of(self, task: str, key: str) -> tuple[Any, Any]: ...  # with the note on its type
    def variables(self) -> Mapping[str, Any]: ...
    def secret(self, name: str) -> str: ...
    def make_work_dir(self) -> Path: ...
    def query(self, query: TaskQuery) -> Any: ...
    def mask_secrets(self, secrets: Sequence[str]) -> None: ...
    def set_variable(self, name: str, json: str | None) -> None: ...
    def updates_of(self, asset: str) -> list[Event]: ...
    def keep_report(self, title: str, media_type: str, content: bytes) -> StoredReport: ...
    def read_report(self, report: StoredReport) -> bytes: ...


_MISSING: Any = object()


@dataclass
class Context:
    run_id: str
    workflow: str
    task: str
    attempt: int
    indexes: tuple[int, ...]
    """This instance's place in each map or loop around it, outermost first."""
    code_dir: Path
    error: str | None
    """In a callback, what went wrong."""
    _facts: RunFacts = field(repr=False)
    _previous: Payload | None = field(repr=False)
    _host: Host = field(repr=False)
    _types: TaskTypes | None = field(default=None, repr=False)
    values: dict[str, msgspec.Raw] = field(default_factory=dict, repr=False)
    updates: list[AssetUpdate] = field(default_factory=list, repr=False)
    _reports: list[StoredReport] = field(default_factory=list, repr=False)
    _notes: dict[str, Any] = field(default_factory=dict, repr=False)
    _process: int = field(default_factory=os.getpid, repr=False)

    @cached_property
    def params(self) -> dict[str, Any]:
        """The run's parameters, by name."""
        if self._types is None:
            return self.stored_params
        shapes = self._types.flow.params
        return {
            name: take(data, f"The parameter {name!r}", shapes.get(name, ANY), host=self._host)
            for name, data in self.stored_params.items()
        }

    @cached_property
    def stored_params(self) -> dict[str, Any]:
        """As JSON data, but for dates."""
        types = self._facts.param_types
        given = msgspec.json.decode(self._facts.params)
        return {name: types[name].revive(value) for name, value in given.items()}

    @property
    def logical_time(self) -> datetime:
        """In the zone of the run's period, or else the workflow's."""
        if (period := self._period) and period.start == self._facts.logical_time:
            return period.local_span()[0]
        return self._facts.logical_time.astimezone(ZoneInfo(self._facts.timezone))

    @property
    def ds(self) -> str:
        """The date of the logical time, as in 2026-03-01."""
        return self.logical_time.date().isoformat()

    @property
    def clocks(self) -> tuple[Clock, ...]:
        """The workflow's schedules."""
        return self._facts.clocks

    @cached_property
    def data_interval(self) -> Interval:
        """The run's period. With none, from the previous tick, if any, to the logical time."""
        from headrace_model.times import tick_before

        if period := self._period:
            return Interval(*period.local_span())
        end = self.logical_time
        # A coalesced run covers the intervals of all its ticks.
        at = min(
            [self._facts.logical_time, *(each.time for each in self.events if each.kind == "cron")]
        )
        ticks = (tick_before(clock, at, anchor=at) for clock in self.clocks)
        return Interval(max(filter(None, ticks), default=end).astimezone(end.tzinfo), end)

    @property
    def _period(self) -> Period | None:
        return period_of(self._facts.partition, self._facts.period, self._facts.timezone)

    @property
    def key(self) -> str | None:
        """Whom or what the run is about, such as a customer or an order."""
        return self._facts.key

    @property
    def partition(self) -> str | None:
        """The slice of the data that the run is for, such as a period."""
        return self._facts.partition

    @cached_property
    def events(self) -> list[Event]:
        """The events that started the run."""
        return msgspec.convert(self._host.load(self._facts.events), list[Event])

    @property
    def files(self) -> list[Any]:
        """The files that started the run, each once: absolute paths, or text for URLs."""
        names = dict.fromkeys(event.name for event in self.events if event.kind == "file")
        return [name if "://" in name else Path(name) for name in names]

    @cached_property
    def work_dir(self) -> Path:
        """An empty folder that is removed when the attempt ends."""
        return self._host.make_work_dir()

    @property
    def idempotency_key(self) -> str:
        """The same through retries and repairs, and different for each item or pass."""
        return derive_id(self.run_id, self.task)

    @cached_property
    def previous(self) -> Any:
        """Inside `.repeat`, the result of the pass before this one."""
        data, given = self._host.load(self._previous), self._types.previous if self._types else ANY
        return take(data, "The previous result", ANY, given, self._host)

    def set(self, key: str, value: Any) -> None:
        """Name a value for later tasks. It is kept only if this attempt succeeds."""
        self._require_own_process("set")
        require_label("A value's key", key)
        json, shape = give(value, f"The value {key!r}", self._host, self._types, key)
        self.values[key] = msgspec.Raw(json)
        if shape.is_typed or key in self._notes:
            self._notes[key] = note_on(shape)
            self.values[TYPE_NOTES] = msgspec.Raw(msgspec.json.encode(self._notes))

    def get(self, task: str, key: str, type: Any = None) -> Any:
        """A value that an earlier task set, or None if that task was skipped or failed.

        It has the type that it had, unless `type` gives an annotation to rebuild it by.
        """
        (data, note), what = self._host.value_of(task, key), f"The value {key!r} of {task!r}"
        names = names_around(self._types.function) if note and self._types else {}
        shape = shape_in(note, what, names) if type is None else shape_of(type)
        return take(data, what, shape, host=self._host)

    def calendar_of(self, asset: str) -> Calendar | None:
        """The periods that are declared for the asset of this name."""
        return self._facts.calendars.get(asset) or self._host.calendars.get(asset)

    def emit(self, asset: object, data: Any = None, partition: str | date | None = None) -> None:
        """Update an Asset, or the asset of this name, if and when this attempt succeeds."""
        self._require_own_process("emit")
        update = new_update(getattr(asset, "name", asset), None, partition, data)
        calendar = getattr(asset, "calendar", None) or self.calendar_of(update.asset)
        if calendar and partition is None:
            periods = periods_updated(calendar, self._period, self._facts.logical_time)
            updates = [replace(update, partition=str(each)) for each in periods]
        else:
            updates = [normalised(update, calendar)]
            self._require_same_hour(update, calendar)
        if len(self.updates) + len(updates) > limits.EMITS_PER_ATTEMPT:
            raise BadValue(f"A task can emit at most {limits.EMITS_PER_ATTEMPT:,} updates.")
        self.updates += updates

    def report(self, content: Any, title: str | None = None) -> None:
        """Show Markdown, a table, an image or a chart on the run's page, even if the task fails."""
        from headrace.execution.report_content import content_of

        self._require_own_process("report")
        if len(self._reports) >= limits.REPORTS_PER_ATTEMPT:
            raise BadValue(f"A task can make at most {limits.REPORTS_PER_ATTEMPT} reports.")
        title = "Report" if title is None else title
        if not isinstance(title, str) or not 0 < len(title) <= limits.NAME_LENGTH:
            raise BadValue(
                f"A report's title must be text of 1 to {limits.NAME_LENGTH} characters."
            )
        title = title.encode(errors="replace").decode()
        self._reports.append(self._host.keep_report(title, *content_of(content)))
        self.values[REPORTS] = msgspec.Raw(msgspec.json.encode(self._reports))

    def secret(self, name: str) -> str:
        """One of the runner's secrets. It is masked in logs and errors, and refused in data."""
        return self._host.secret(require_label("A secret's name", name))

    def variable(self, name: str, default: Any = _MISSING) -> Any:
        """A variable's value. With no default, one that is not set is an error."""
        variables = self._host.variables()
        if name.lower() not in variables and default is _MISSING:
            raise UsageError(f"No variable {name!r} is set. {suggest(name, variables)}")
        return variables.get(name.lower(), default)

    def _require_same_hour(self, update: AssetUpdate, calendar: Calendar | None) -> None:
        """`partition=context().partition` would name another hour in the asset's zone."""
        own = self._period
        if not (own and calendar and own.kind == calendar.kind == "hour"):
            return
        if update.partition == str(own) != str(meant := calendar.holding(own.start, own.segment)):
            raise BadValue(
                f"{own} is this run's hour in {own.calendar.timezone}, which is {meant} for the "
                f"asset {update.asset!r} in {calendar.timezone}. Leave `partition` out to update "
                "the run's own hour, or give a datetime with a time zone."
            )

    def _require_own_process(self, method: str) -> None:
        if os.getpid() != self._process:
            raise UsageError(
                f"context().{method}() was called in a process that the task started, where it "
                "would be lost. Return the data to the task, and call it there."
            )


# Not a ContextVar: a worker runs one task at a time, and threads that it starts need this too.
_current: Context | None = None
_of_shared_task = ContextVar[Context]("of_shared_task")


def context() -> Context:
    """The running task's context."""
    if (current := _of_shared_task.get(_current)) is None:
        raise UsageError(
            "context() is only available inside a running task. A workflow's body runs at load "
            "time, before there is a run: move this into a @task. In a unit test, call the task "
            "inside `with headrace.testing.context():`."
        )
    return current


def run_in_this_context(task_context: Context) -> None:
    """For a task that shares its process."""
    _of_shared_task.set(task_context)


@contextmanager
def running(task_context: Context) -> Iterator[None]:
    global _current
    _current = task_context
    try:
        yield
    finally:
        _current = None
