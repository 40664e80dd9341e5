"""`run` and `feed`, which set up the services for what a test asks."""

import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, date, datetime
from pathlib import Path
from secrets import token_hex
from typing import Any

import msgspec

from headrace.authoring.triggers import locate
from headrace.authoring.workflows import WorkflowFunction
from headrace.values.passing import flat_params
from headrace_events.messages.run_dates import dated_by_hand
from headrace_events.messages.runs import RunRequest
from headrace_events.messages.work import Event, file_event
from headrace_model.durations import Duration, parse_duration
from headrace_model.errors import UsageError
from headrace_model.event_rules import given_key
from headrace_model.params import resolve_params
from headrace_model.times import parse_moment
from headrace_model.triggers import Continuous
from headrace_planner.core.planner import Planner
from headrace_planner.core.work_items import TimerEvent
from headrace_testing.answers import Answers
from headrace_testing.driver import Driver
from headrace_testing.fed_events import FedEvent
from headrace_testing.project import Loaded, Project
from headrace_testing.results import Fed, Run
from headrace_testing.runner import InlineRunner
from headrace_testing.simulation import Simulation


def run(
    workflow: WorkflowFunction | Loaded,
    params: Mapping[str, Any] | None = None,
    *,
    at: date | str | None = None,
    key: str | int | None = None,
    partition: str | None = None,
    files: Sequence[str | os.PathLike[str]] = (),
    events: Sequence[Mapping[str, Any]] = (),
    feed: Iterable[FedEvent] = (),
    replace: Mapping[Any, Any] | None = None,
    approve: Answers | None = None,
    variables: Mapping[str, Any] | None = None,
    secrets: Mapping[str, str] | None = None,
    workflows: Iterable[WorkflowFunction | Loaded] = (),
    code_dir: str | os.PathLike[str] | None = None,
    max_polls: int = 1000,
) -> Run:
    """Run a workflow to its end in this process, skipping the time that it would wait.

    `replace` maps tasks, or their names, to a function to call, an exception to raise or a result
    to give instead. A run that fails is returned too. One that is stuck raises NeverEnds.
    `feed` has the events that come meanwhile, for `wait_for_event` and `cancel_on`.
    """
    project = _project([workflow], workflows, replace, approve, code_dir)
    now = datetime.now(UTC).replace(microsecond=0)
    planner = Driver(lambda step: Planner(), TimerEvent, now)
    runner = InlineRunner(planner, project, variables or {}, secrets or {})
    simulation = Simulation(planner, project, runner, approve or {}, max_polls, feed)

    spec = project.workflows[workflow.name].spec
    definition = simulation.definitions[spec.name]
    request = RunRequest(
        spec.name,
        run_id=token_hex(8),
        release=definition.release,
        params=resolve_params(spec.params, flat_params(params)),
        logical_time=now,
        events=planner.pack(causes_of(spec.name, files, events, partition, now)),
        key=given_key(key),
    )
    try:
        return simulation.run(dated_by_hand(request, spec, definition.trigger, at, partition))
    finally:
        runner.withdraw_deferrals()


def feed(
    workflow: WorkflowFunction | Loaded | Sequence[WorkflowFunction | Loaded],
    events: Iterable[FedEvent] = (),
    *,
    at: date | str | None = None,
    until: Duration = 0,
    replace: Mapping[Any, Any] | None = None,
    approve: Answers | None = None,
    variables: Mapping[str, Any] | None = None,
    secrets: Mapping[str, str] | None = None,
    workflows: Iterable[WorkflowFunction | Loaded] = (),
    code_dir: str | os.PathLike[str] | None = None,
    max_polls: int = 1000,
) -> Fed:
    """Send events to a workflow's trigger, and run all that it starts, skipping time.

    The clock starts at `at`. Schedules tick up to the last event, or for `until` if that is longer.
    Given a list of workflows, their outlets and the ends of their runs start each other too.
    """
    chain = list(workflow) if isinstance(workflow, list | tuple) and workflow else [workflow]
    project = _project(chain, workflows, replace, approve, code_dir)
    for name in project.given:
        trigger = project.workflows[name].spec.trigger
        if trigger.on is None or Continuous() in trigger.sources:
            what = "no trigger" if trigger.on is None else "Continuous(), and so would never end"
            raise UsageError(f"The workflow {name!r} has {what}. Use testing.run.")
    timezone = project.workflows[project.given[0]].spec.trigger.timezone
    start = parse_moment(str(at or datetime.now(UTC).replace(microsecond=0)), timezone)
    planner = Driver(lambda step: Planner(), TimerEvent, start)
    runner = InlineRunner(planner, project, variables or {}, secrets or {})
    simulation = Simulation(planner, project, runner, approve or {}, max_polls, events)
    try:
        return simulation.feed(project.given, parse_duration(until))
    finally:
        runner.withdraw_deferrals()


def _project(
    given: Sequence[Any],
    others: Iterable[WorkflowFunction | Loaded],
    replace: Mapping[Any, Any] | None,
    approve: Answers | None,
    code_dir: str | os.PathLike[str] | None,
) -> Project:
    for workflow in given:
        if not isinstance(workflow, WorkflowFunction | Loaded):
            raise UsageError(f"Give the @workflow function itself, not {workflow!r}.")
    folder = None if code_dir is None else Path(code_dir).absolute()
    project = Project(given, others, replace or {}, folder)
    project.require_approvals(approve or ())
    return project


def causes_of(
    workflow: str,
    files: Sequence[str | os.PathLike[str]],
    events: Sequence[Mapping[str, Any]],
    partition: str | None,
    now: datetime,
) -> bytes:
    """A run's events, as JSON."""
    arrivals = [_arrival(workflow, file, now) for file in files]
    return msgspec.json.encode(arrivals + [_event(fields, partition, now) for fields in events])


def _arrival(workflow: str, file: str | os.PathLike[str], now: datetime) -> Event:
    """The file need not exist, as the task that would read it may be replaced."""
    path = locate(os.fspath(file))
    size = os.path.getsize(path) if os.path.isfile(path) else 0
    return file_event(workflow, path, size, int(now.timestamp() * 1e9), now)


def _event(fields: Mapping[str, Any], partition: str | None, now: datetime) -> Event:
    usual = {"id": token_hex(8), "kind": "asset", "data": {}, "time": now, "partition": partition}
    try:
        return msgspec.convert({**usual, **fields}, Event)
    except (TypeError, msgspec.ValidationError) as problem:
        raise UsageError(
            f'An event is a dict such as {{"name": "orders", "data": {{}}}}: {problem}.'
        ) from None
