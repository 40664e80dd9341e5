"""What a test is given to make its assertions on."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import msgspec

from headrace.history.documents import Report, TaskDocument
from headrace_events.messages.public import RunStatus, TaskStatus
from headrace_events.messages.work import Event
from headrace_model.states import RunState, TaskState


class Update(NamedTuple):
    asset: str
    partition: str | None = None
    data: Any = None


@dataclass
class Run:
    id: str
    workflow: str
    state: RunState
    params: dict[str, Any]
    logical_time: datetime
    partition: str | None
    requested_at: datetime
    tasks: dict[str, TaskDocument]
    reason: str | None = None
    elapsed: timedelta = timedelta(0)
    """The time that was skipped, from the request to the run's end."""
    updates: list[Update] = field(default_factory=list)
    children: list[Run] = field(default_factory=list)
    key: str | None = None
    events: list[Event] = field(default_factory=list)

    @classmethod
    def requested(cls, status: RunStatus, tasks: Iterable[str]) -> Run:
        return cls(
            status.run_id,
            status.workflow,
            status.state,
            msgspec.json.decode(status.params),
            status.logical_time,
            status.partition,
            status.time,
            {name: TaskDocument(TaskState.PENDING) for name in tasks},
            key=status.key,
        )

    def note(self, status: RunStatus, events: list[Any] | None) -> None:
        if events:
            self.events = msgspec.convert(events, list[Event])
        self.state, self.reason = status.state, status.reason
        self.elapsed = status.time - self.requested_at

    def note_task(
        self, status: TaskStatus, result: Any, values: dict[str, Any] | None, reports: list[Report]
    ) -> None:
        home = self.tasks
        if status.within:
            whole = self.tasks[status.within[0]]
            home = whole.items = whole.items or {}
        task = home.setdefault(status.task, TaskDocument(status.state))
        task.state, task.attempts = status.state, status.attempts
        task.result, task.values, task.reports = result, values or {}, reports
        task.error, task.reason = status.error, status.reason
        if status.state in (TaskState.RUNNING, TaskState.WAITING):
            task.started_at = task.started_at or status.time
        task.ended_at = status.time if status.state.ended else None


@dataclass
class Fed:
    """What became of the events that a test fed to a workflow."""

    runs: list[Run]
    """In the order in which they were requested."""
    dead_letters: list[str]
    """The reason for each."""
    pending: int
    """How many events still wait for the rest of the formula."""
    missing: dict[str, list[str]] = field(default_factory=dict)
    """By workflow, what its trigger waits for, as `headrace why` names it."""
