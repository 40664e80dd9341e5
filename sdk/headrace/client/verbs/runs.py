"""Runs: looking at them, following them, cancelling them and answering their approvals."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from functools import partial
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from headrace.client import explanations
from headrace.client.audit import request_fields
from headrace.client.backfill_progress import root_of
from headrace.client.bus import readers
from headrace.client.bus.rpc import QUICK_SECONDS, NoReply
from headrace.client.http.backend import reconnecting
from headrace.client.http.routes import RequestsRuns
from headrace.client.run_selection import KeyInQuery, Moment, ParamsInQuery, RunSelection, States
from headrace.client.verb_decorator import VerbGroup, composite, stream, verb
from headrace.client.verbs.arguments import Label
from headrace.history.documents import LogLine, RunDocument, RunSummary, Status
from headrace.history.runs import RunFilter
from headrace_events import topics
from headrace_events.messages.operations import AnswerApproval, CancelBackfill, CancelByHand
from headrace_model.errors import NotFound, UsageError, suggest
from headrace_model.spec import Approval
from headrace_model.states import TaskState
from headrace_model.times import parse_span

_POLL_SECONDS = 25

WaitSeconds = Annotated[float, Meta(ge=0, le=60, description="Seconds to wait for the run to end.")]


class Started(RequestsRuns):
    """If no planner has acknowledged the run, it is stored, and shows once one runs."""

    id: str
    acknowledged: bool = True

    def unacknowledged_runs(self) -> list[str]:
        return [] if self.acknowledged else [self.id]


class Approved(Struct):
    task: str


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
        history = await self._bus.history()
        last = history.runs.find(before) if before else None
        if before and last is None:
            raise UsageError(f"There is no run {before!r} to list from. Start from the first page.")
        runs, wanted = RunSelection(
            workflow, states, tag, since, until, date, backfill, partition, params, project, key
        ).resolve(history)
        return await runs.summaries(replace(wanted, before=last.run_id if last else None), limit)

    @verb("GET", "/workflows/{workflow}/ended-runs", operation="list_ended_runs")
    async def runs_between(self, workflow: str, start: Moment, end: Moment) -> list[str]:
        """The id of the latest ended run of each logical time in the range, oldest first."""
        span = parse_span(start, end, (await self._bus.spec(workflow)).trigger.timezone)
        ended = RunFilter(
            workflows=[workflow],
            states=("success", "failed", "cancelled"),
            logical=span,
            has_started=True,
        )
        runs = await (await self._bus.history()).runs.every_status(ended)
        latest = {each.logical_time: each.run_id for each in reversed(runs)}
        return [latest[time] for time in sorted(latest)]

    @composite
    async def show(self, run: str) -> RunDocument:
        """One run, whole. `run` is its id, or enough of the start of it."""
        return await self._show_run(run)

    @verb("GET", "/runs/{run}")
    async def _show_run(self, run: str, wait: WaitSeconds = 0) -> RunDocument:
        """One run, with its tasks."""
        if wait:
            with suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    return await self.wait(run)
        status = await self._bus.find_run(run)
        return await (await self._bus.connect()).history.runs.document(status.run_id)

    @composite
    async def wait(self, run: str) -> RunDocument:
        """The run's document, once it has ended."""
        if self._uses_console:
            document = await self.show(run)
            while not document.state.ended:
                document = await reconnecting(partial(self._show_run, document.id, _POLL_SECONDS))
            return document
        status = await self._bus.find_run(run)
        await self._bus.await_status(status.workflow, status.run_id, lambda now: now.state.ended)
        return await self.show(status.run_id)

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
        return await explanations.explain(self._bus, subject, task)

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
            async with aclosing(await self.open_logs(run, task, follow=follow)) as batches:
                async for lines in batches:
                    for line in lines:
                        yield line

        return read()

    @composite
    async def open_logs(
        self, run: str, task: str | None, *, follow: bool
    ) -> AsyncGenerator[list[LogLine], None]:
        """For the console: as `logs`, but in batches, and an unknown run or task raises at once."""

        def wanted(name: str) -> bool:
            return task is None or name == task or name.startswith((f"{task}[", f"{task}."))

        status = await self._bus.find_run(run)
        installation, history = await self._bus.connect()
        names = {node.name for node in (await history.spec(status.version)).root.all_nodes()}
        is_item_to_come = follow and task and task.partition("[")[0] in names
        if task and not any(map(wanted, names)):
            names |= history.attempts.task_names(status.run_id)
        if task and not any(map(wanted, names)) and not is_item_to_come:
            raise NotFound(f"The run has no task {task!r}. {suggest(task, names)}")
        return readers.log_lines(installation, history, status, wanted, follow=follow)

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

    @verb("POST", "/runs/{run}/approve", role="operator", answer=Approved)
    async def approve(
        self,
        run: str,
        task: Label | None = None,
        *,
        reject: bool = False,
        comment: str | None = None,
    ) -> str:
        """Answer an approval, and give its name. `task` may be left out if only one waits."""
        status = await self._bus.find_run(run)
        _, history = await self._bus.connect()
        nodes = (await history.spec(status.version)).root.all_nodes()
        approvals = {node.id for node in nodes if isinstance(node.body, Approval)}
        waiting = [
            each.task
            for each in (await history.runs.tasks(status.run_id)).values()
            if each.state is TaskState.WAITING and each.node in approvals
        ]
        if not waiting:
            raise UsageError(f"Run {status.run_id} is not waiting for an approval.")
        if (task := task or (waiting[0] if len(waiting) == 1 else "")) not in waiting:
            raise UsageError(f"Name an approval that is waiting. {suggest(task, waiting)}")
        comment = comment and comment[:1000]
        fields = request_fields(status.workflow)
        await self._bus.ask(AnswerApproval(*fields, status.run_id, task, not reject, comment))
        return task
