"""A context for a unit test that calls a task's function by itself."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, date, datetime
from pathlib import Path
from secrets import token_hex
from typing import Any

import msgspec

from headrace.execution.context import Context, running
from headrace.history.documents import Report
from headrace_events.messages.attempts import Attempt, TaskReady
from headrace_events.messages.cause import Cause
from headrace_events.messages.payloads import NULL, Payload
from headrace_events.messages.run_dates import dated, require_clear_hour
from headrace_events.messages.runs import Release, RunRequest
from headrace_model.errors import UsageError
from headrace_model.event_rules import given_key
from headrace_model.spec import SPEC_FORMAT, Scope, Workflow
from headrace_model.times import parse_moment
from headrace_planner.core.inputs import facts_of
from headrace_planner.core.planner import Planner
from headrace_planner.core.work_items import TimerEvent
from headrace_runner.worker.supervisor_requests import SupervisedHost
from headrace_testing.driver import Driver
from headrace_testing.entry_point import causes_of
from headrace_testing.results import Update
from headrace_testing.runner import InlineResponder
from headrace_testing.simulation import NO_BUNDLE

_NAME = "test"


class UnitContext(Context):
    """What `context()` gives in the block. It keeps what the task set, emitted and reported."""

    values_set: dict[str, Any]
    earlier_values: Mapping[str, Mapping[str, Any]]

    @property
    def emitted(self) -> list[Update]:
        return [
            Update(each.asset, each.partition, msgspec.json.decode(each.data or "null"))
            for each in self.updates
        ]

    @property
    def reports(self) -> list[Report]:
        return [Report.of(each, self._host.read_report(each)) for each in self._reports]

    def set(self, key: str, value: Any) -> None:
        super().set(key, value)
        self.values_set[key] = value

    def get(self, task: str, key: str, type: Any = None) -> Any:
        if key not in self.earlier_values.get(task, {}):
            raise UsageError(f"Give this value to the test: values={{{task!r}: {{{key!r}: ...}}}}.")
        return self.earlier_values[task][key]


@contextmanager
def context(
    params: Mapping[str, Any] | None = None,
    *,
    at: date | str | None = None,
    key: str | int | None = None,
    partition: str | None = None,
    timezone: str = "UTC",
    files: Sequence[str | os.PathLike[str]] = (),
    events: Sequence[Mapping[str, Any]] = (),
    values: Mapping[str, Mapping[str, Any]] | None = None,
    previous: Any = None,
    attempt: int = 1,
    variables: Mapping[str, Any] | None = None,
    secrets: Mapping[str, str] | None = None,
    code_dir: str | os.PathLike[str] = ".",
) -> Iterator[UnitContext]:
    """Inside the block, `headrace.context()` works, so a task can be called as a function.

    `values` has what earlier tasks set, by task and key. The rest is as for `run`.
    """
    now, run_id, folder = datetime.now(UTC), token_hex(8), Path(code_dir).absolute()
    spec = Workflow(_NAME, Scope(()), SPEC_FORMAT)
    request = RunRequest(
        _NAME,
        run_id=run_id,
        release=Release("", NULL, NO_BUNDLE),
        params="{}",
        logical_time=now.replace(microsecond=0),
        events=Payload(causes_of(_NAME, files, events, partition, now).decode()),
        partition=partition,
        key=given_key(key),
    )
    require_clear_hour(partition, spec.trigger, timezone)
    tick = None if at is None else parse_moment(str(at), timezone)
    in_zone = Cause(request.logical_time, timezone)
    facts = facts_of(dated(request, spec.trigger, tick=tick, cause=in_zone), spec)
    planner = Driver(lambda step: Planner(), TimerEvent, now)
    responder = InlineResponder(planner, variables or {}, secrets or {})
    responder.ready = TaskReady(
        Attempt(_NAME, run_id, _NAME, (), 1), _NAME, attempt, NO_BUNDLE, NULL, queue=""
    )
    with tempfile.TemporaryDirectory(prefix="headrace-") as scratch:
        host = SupervisedHost(responder.ask, scratch, str(folder))
        made = UnitContext(run_id, _NAME, _NAME, attempt, (), folder, None, facts, None, host)
        made.params, made.previous = dict(params or {}), previous
        made.values_set, made.earlier_values = {}, values or {}
        with running(made):
            yield made
