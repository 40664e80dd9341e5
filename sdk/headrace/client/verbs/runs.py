"""Runs: looking at them, following them and cancelling them."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from functools import partial
from typing import Annotated

from msgspec import Meta, Struct

from headrace.client import explanations
from headrace.client.audit import request_fields
from headrace.client.backfill_progress import root_of
from headrace.client.bus import readers
from headrace.client.bus.backend import BusBackend
from headrace.client.bus.history_questions import Explain, ListRuns, open_run, read_or_ask
from headrace.client.bus.rpc import QUICK_SECONDS, NoReply
from headrace.client.http.backend import reconnecting
from headrace.client.http.routes import RequestsRuns
from headrace.client.run_selection import KeyInQuery, Moment, ParamsInQuery, RunSelection, States
from headrace.client.verb_decorator import VerbGroup, composite, stream, verb
from headrace.history.documents import LogLine, Report, RunDocument, RunSummary, Status
from headrace.history.log_lines import is_within
from headrace.history.runs import RunFilter
from headrace_events import topics
from headrace_events.messages.operations import CancelBackfill, CancelByHand
from headrace_events.messages.public import RunStatus
from headrace_events.messages.run_inputs import inputs_of
from headrace_events.messages.work import Event
from headrace_events.system.aio import paced
from headrace_model.errors import NotFound, UsageError, suggest
from headrace_model.names import derive_id
from headrace_model.times import parse_span, require_unambiguous
from headrace_model.triggers import Asset, RunEnd, Trigger

_POLL_SECONDS = 25

WaitSeconds = Annotated[float, Meta(ge=0, le=60, description="Seconds to wait for the run to end.")]
LargeValues = Annotated[bool, Meta(description="If false, a large result is given as its size.")]


class Started(RequestsRuns):
    """If no planner has acknowledged the run, it is stored, and shows once one runs."""

    id: str
    acknowledged: bool = True

    def unacknowledged_runs(self) -> list[str]:
        return [] if self.acknowledged else [self.id]


class Explanation(Struct):
    text: str


class RunVerbs(VerbGroup):
    @verb("GET", "/runs", operation="list_runs", paged=True)
    async def runs(
        self,
        workflow: str | None = None,
        *,
        limit: int = 50,
        states: States = (),
        tag: str | None = None,
        since: Moment = None,
        until: Moment = None,
        date: Moment = None,
        backfill: str | None = None,
        key: KeyInQuery = None,
        partition: str | None = None,
        params: ParamsInQuery = None,
        project: str | None = None,
        before: str | None = None,
    ) -> list[RunSummary]:
        """Newest first. `since` and `until` bound the time of the request; `date` is logical.

        In Python, for the next page give the last run's id as `before`.
        """
        selection = RunSelection(
            workflow, states, tag, since, until, date, backfill, partition, params, project, key
        )

        async def read(bus: BusBackend) -> list[RunSummary]:
            return await selection.summaries(await bus.history(), limit, before)

        question = ListRuns(selection.as_plain_list(), limit, before)
        return await read_or_ask(self._bus, read, question, list[RunSummary])

    @verb("GET", "/workflows/{workflow}/ended-runs", operation="list_ended_runs")
    async def runs_between(self, workflow: str, start: Moment, end: Moment) -> list[str]:
        """The ids of the ended runs with logical times in the range, oldest first.

        Of several that did the same work, it gives the latest. It leaves out those that
        `cancel_on` ended.
        """
        trigger = (await self._bus.spec(workflow)).trigger
        timezone = trigger.timezone
        require_unambiguous(timezone, start, end)
        ended = RunFilter(
            workflows=[workflow],
            states=("success", "failed", "cancelled"),
            logical=parse_span(start, end, timezone),
            has_started=True,
            not_withdrawn=True,
        )
        history, latest = await self._bus.history(), dict[object, RunStatus]()
        async for run in paced(await history.runs.every_status(ended)):  # the newest first
            events = await history.runs.events(run)
            if events and not (run.period or trigger.clocks):  # its time says nothing of its work
                latest[run.run_id] = run
            else:
                inputs = derive_id(*inputs_of(run.params, events, trigger))
                dropped = _dropped_sources(events, trigger)
                latest.setdefault((run.logical_time, run.key, run.partition, inputs, dropped), run)
        newest_first = sorted(latest.values(), key=lambda run: run.logical_time, reverse=True)
        return [run.run_id for run in reversed(newest_first)]

    @composite
    async def show(self, run: str, *, large_values: bool = True) -> RunDocument:
        """One run, whole. `run` is its id, or enough of the start of it.

        With `large_values=False`, a result over 48 KiB is given as its size, and not fetched.
        """
        return await self._show_run(run, large_values=large_values)

    @verb("GET", "/runs/{run}")
    async def _show_run(
        self, run: str, wait: WaitSeconds = 0, large_values: LargeValues = True
    ) -> RunDocument:
        """One run, with its tasks."""
        if wait:
            with suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    return await self.wait(run, large_values=large_values)
        async with open_run(self._bus, run) as (bus, status):
            _, history = await bus.connect()
            return await history.runs.document(status.run_id, large_values=large_values)

    @composite
    async def wait(self, run: str, *, large_values: bool = True) -> RunDocument:
        """The run's document, once it has ended."""
        if self._uses_console:
            document = await self.show(run, large_values=large_values)
            poll = partial(self._show_run, document.id, _POLL_SECONDS, large_values)
            while not document.state.ended:
                document = await reconnecting(poll)
            return document
        async with open_run(self._bus, run) as (bus, status):
            await bus.await_status(status.workflow, status.run_id, lambda now: now.state.ended)
            await bus.find_run(status.run_id)  # for its last tasks
            _, history = await bus.connect()
            return await history.runs.document(status.run_id, large_values=large_values)

    @verb("GET", "/runs/{run}/report", operation="get_report")
    async def report(self, run: str, task: str, number: int = 1) -> Report:
        """One of a task's reports, with its content. They count from 1, as `show` lists them."""
        async with open_run(self._bus, run) as (bus, status):
            installation, history = await bus.connect()
            if not (attempts := history.attempts.of_tasks(status.run_id, [task])):
                hint = suggest(task, history.attempts.task_names(status.run_id))
                raise NotFound(f"The run has no task {task!r} that has begun. {hint}")
            reports = await history.runs.reports(attempts[-1].status)
            if not 0 < number <= len(reports):
                raise NotFound(f"{task} has no report {number}: it has made {len(reports)}.")
            stored = reports[number - 1]
            return Report.of(stored, await installation.blobs.get(stored.blob))

    @composite
    async def acknowledged(self, run: str, seconds: float | None) -> None:
        """Raises Unreachable unless the planner shows, in that time, a run that this started."""
        await (self._http if self._uses_console else self._bus).acknowledged(run, seconds)

    @composite
    async def why(self, subject: str, task: str | None = None) -> str:
        """Why a workflow, run or task has not started, was skipped, or ran."""
        await self.acknowledged(subject, None)
        return await self._why(subject, task)

    @verb("GET", "/why", answer=Explanation)
    async def _why(self, subject: str, task: str | None = None) -> str:
        """Why a workflow, run or task has not started, was skipped, or ran."""
        read = partial(explanations.explain, subject=subject, task=task)
        return await read_or_ask(self._bus, read, Explain(subject, task), str)

    @stream
    def watch(
        self,
        workflow: str | None = None,
        *,
        from_start: bool = False,
        tasks: bool = False,
        triggers: bool = False,
    ) -> AsyncIterator[Status]:
        """Run status and alerts, without end, from this call on.

        `tasks` adds task status, and `triggers` the errors of sources that cannot be read.
        """
        if self._uses_console:
            return self._http.watch(
                workflow=workflow, from_start=from_start, tasks=tasks, triggers=triggers
            )
        watched = [topics.RUN_STATUS, topics.ALERTS, *([topics.TASK_STATUS] if tasks else [])]
        return readers.statuses(self._bus.start_watching(watched, from_start), workflow, triggers)

    @stream
    def logs(
        self, run: str, task: str | None = None, *, follow: bool = False
    ) -> AsyncIterator[LogLine]:
        """What a run's tasks printed. A map's or group's name stands for all inside it."""
        if self._uses_console:
            return self._http.logs(run, task=task, follow=follow)

        async def read() -> AsyncIterator[LogLine]:
            async with (
                open_run(self._bus, run, with_logs=True) as (bus, status),
                aclosing(await _open_logs(bus, status, task, follow)) as batches,
            ):
                async for lines in batches:
                    for line in lines:
                        yield line

        return read()

    @composite
    async def open_logs(
        self, run: str, task: str | None, *, follow: bool
    ) -> AsyncGenerator[list[LogLine], None]:
        """For the console: as `logs`, but in batches, and an unknown run or task raises at once."""
        return await _open_logs(self._bus, await self._bus.find_run(run), task, follow)

    @verb("POST", "/runs/{run}/cancel", role="operator")
    async def cancel(self, run: str) -> None:
        """Stop a run with its processes and the children it waits for, or a whole backfill."""
        history = await self._bus.history()
        if root := root_of(history, run):
            others = history.runs.active_in_backfill(run) - {root}
            await self._bus.ask(CancelBackfill(*request_fields(root), run, tuple(sorted(others))))
            return
        status = await self._bus.find_run(run)
        if status.state.ended:
            raise UsageError(f"Run {status.run_id} has already ended as {status.state}.")
        request = CancelByHand(*request_fields(status.workflow), status.run_id)
        with suppress(NoReply):  # the request is stored, so the run ends either way
            await self._bus.ask(request, QUICK_SECONDS)


def _dropped_sources(events: list[Event], trigger: Trigger) -> frozenset[tuple[str, str]]:
    """The assets and workflows that started a run, and that a deploy has taken off its trigger."""
    kept = {("asset", each.name) for each in trigger.leaves if isinstance(each, Asset)}
    kept |= {("run", each.workflow) for each in trigger.leaves if isinstance(each, RunEnd)}
    return frozenset((it.kind, it.name) for it in events if it.kind in ("asset", "run")) - kept


async def _open_logs(
    bus: BusBackend, status: RunStatus, task: str | None, follow: bool
) -> AsyncGenerator[list[LogLine], None]:
    wanted = partial(is_within, task=task)
    installation, history = await bus.connect()
    names = {node.name for node in (await history.spec(status.version)).root.all_nodes()}
    is_item_to_come = follow and task and task.partition("[")[0] in names
    if task and not any(map(wanted, names)):
        names |= history.attempts.task_names(status.run_id)
    if task and not any(map(wanted, names)) and not is_item_to_come:
        raise NotFound(f"The run has no task {task!r}. {suggest(task, names)}")
    return readers.log_lines(installation, history, status, wanted, follow=follow)
