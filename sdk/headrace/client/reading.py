"""The verbs that only look."""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator, Collection
from contextlib import aclosing, suppress
from datetime import UTC, date, datetime
from typing import Any

import msgspec

from headrace.client.audit import request_fields
from headrace.client.bus import readers
from headrace.client.bus.rpc import QUICK_SECONDS
from headrace.client.connection import Connected
from headrace.history.documents import (
    AssetDocument,
    Health,
    LogLine,
    RunDocument,
    RunSummary,
    Status,
    WorkflowDocument,
)
from headrace.history.runs import RunFilter
from headrace_events import topics
from headrace_events.messages.notifier_inbox import AskNotifier
from headrace_events.messages.operations import Action, AskDispatcher, AskPlanner, AskTrigger
from headrace_events.messages.public import DeadLetter
from headrace_events.messages.replies import DispatchState, RunnerState, TriggerState
from headrace_events.messages.work import Event
from headrace_events.records import Positions
from headrace_model.errors import NotFound, Unreachable, UsageError, suggest
from headrace_model.policy import EVERY_QUEUE
from headrace_model.states import RunState
from headrace_model.times import parse_span

Moment = date | str | None


class Reading(Connected):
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
        watched = [topics.RUN_STATUS, topics.ALERTS, *([topics.TASK_STATUS] if tasks else [])]

        async def find_start() -> Positions:
            installation, _ = await self._connect(create=False)
            partitions = [each for topic in watched for each in installation.partitions(topic)]
            ends = await installation.bus.ends(partitions)
            return dict.fromkeys(ends, 0) if from_start else ends

        async def follow() -> AsyncIterator[Status]:
            start = await starting
            source = readers.statuses((await self.connect()).installation, start, workflow)
            async with aclosing(source) as statuses:
                async for status in statuses:
                    if triggers or not status.state.startswith("trigger_"):
                        yield status

        starting = asyncio.create_task(find_start())
        self._starting_watches.add(starting)
        starting.add_done_callback(self._starting_watches.discard)
        return self._stream(follow())

    async def wait(self, run: str) -> RunDocument:
        """The run's document, once it has ended."""
        status = await self._find(run)
        await readers.await_status(
            *await self.connect(), status.workflow, status.run_id, lambda now: now.state.ended
        )
        return await self.show(status.run_id)

    async def runs(
        self,
        workflow: str | None = None,
        *,
        limit: int = 50,
        states: Collection[str] = (),
        tag: str | None = None,
        since: Moment = None,
        until: Moment = None,
        date: Moment = None,
        backfill: str | None = None,
        before: str | None = None,
    ) -> list[RunSummary]:
        """Newest first. `since` and `until` bound the time of the request; `date` is logical.

        For the next page, give the last run's id as `before`.
        """
        history, timezone = await self._history(), "UTC"
        states = [states] if isinstance(states, str) else states
        last = history.runs.find(before) if before else None
        if before and last is None:
            raise UsageError(f"There is no run {before!r} to list from. Start from the first page.")
        for state in set(states) - set(RunState):
            raise UsageError(f"A run has no state {state!r}. {suggest(state, RunState)}")
        names = None if workflow is None else {workflow}
        if workflow is not None:
            history.require_known_workflow(workflow)
            with suppress(UsageError):  # it may have been removed
                timezone = history.workflow(workflow).definition.trigger.timezone
        if tag is not None:
            tagged = {n for n, each in history.deployed().items() if tag in each.definition.tags}
            names = tagged if names is None else names & tagged
        wanted = RunFilter(
            workflows=names,
            states=states or None,
            requested=parse_span(since, until, timezone),
            logical=parse_span(date, date, timezone),
            backfill=backfill,
            before=last.run_id if last else None,
        )
        return await history.runs.summaries(wanted, limit)

    async def show(self, run: str) -> RunDocument:
        """One run, whole. `run` is its id, or enough of the start of it."""
        status = await self._find(run)
        return await (await self.connect()).history.runs.document(status.run_id)

    def logs(
        self, run: str, task: str | None = None, *, follow: bool = False
    ) -> AsyncIterator[LogLine]:
        """What a run's tasks printed. A map's or group's name stands for all inside it."""

        async def read() -> AsyncIterator[LogLine]:
            async with aclosing(await self.open_logs(run, task, follow=follow)) as bursts:
                async for lines in bursts:
                    for line in lines:
                        yield line

        return self._stream(read())

    async def open_logs(
        self, run: str, task: str | None, *, follow: bool
    ) -> AsyncGenerator[list[LogLine], None]:
        """As `logs`, but in bursts, and it raises at once if there is no such run or task."""

        def wanted(name: str) -> bool:
            return task is None or name == task or name.startswith((f"{task}[", f"{task}."))

        status = await self._find(run)
        installation, history = await self.connect()
        names = {node.name for node in (await history.spec(status.version)).root.all_nodes()}
        is_item_to_come = follow and task and task.partition("[")[0] in names
        if task and not any(map(wanted, names)):
            names |= history.runs.task_names(status.run_id)
        if task and not any(map(wanted, names)) and not is_item_to_come:
            raise NotFound(f"The run has no task {task!r}. {suggest(task, names)}")
        return readers.log_lines(installation, history, status, wanted, follow=follow)

    async def workflows(self) -> list[WorkflowDocument]:
        history, live = await self._history(), {}
        with suppress(Unreachable):
            live = {each.workflow: each for each in await self._trigger_states()}
        documents = []
        for name, deployed in history.deployed().items():
            definition, on = deployed.definition, deployed.definition.trigger.on
            version = definition.release.version
            latest = await history.runs.summaries(RunFilter(workflows=[name]), 1)
            documents.append(
                WorkflowDocument(
                    *(name, deployed.project, version, history.commit_of(version), definition.tags),
                    trigger=on.describe(str) if on else None,
                    latest_run=latest[0] if latest else None,
                    live=live.get(name),
                )
            )
        return documents

    async def assets(self) -> list[AssetDocument]:
        """Those that have had an update, and those that a deployed workflow names."""
        history = await self._history(topics.ASSET_UPDATES)
        assets = {
            name: AssetDocument(name, count, datetime.fromtimestamp(time, UTC), partition, [], [])
            for name, count, time, partition in history.assets.updated()
        }
        for workflow, deployed in history.deployed().items():
            relations = deployed.definition.relations
            for tie in {*relations.starts, *relations.started_by}:
                if tie.startswith("["):
                    asset = assets.setdefault(
                        tie[1:-1], AssetDocument(tie[1:-1], 0, None, None, [], [])
                    )
                    asset.updated_by += [workflow] * (tie in relations.starts)
                    asset.starts += [workflow] * (tie in relations.started_by)
        for name, workflow in history.assets.last_updaters().items():
            if name in assets and workflow not in assets[name].updated_by:
                assets[name].updated_by.append(workflow)
        found = [assets[name] for name in sorted(assets)]
        return [each for each in found if history.limit is None or each.updated_by or each.starts]

    async def awaited_assets(self) -> set[str]:
        """Those that start a deployed workflow. Unlike `assets`, it reads no history."""
        _, history = await self.connect()
        await history.catch_up(topics.DEPLOYMENTS)
        relations = (each.definition.relations for each in history.deployed().values())
        return {tie[1:-1] for each in relations for tie in each.started_by if tie.startswith("[")}

    async def runners(self) -> list[RunnerState]:
        return (await self._dispatch_state(None, seconds=None)).runners

    async def queues(self) -> DispatchState:
        """The runners, and what waits for each queue and pool."""
        return await self._dispatch_state(None)

    async def pending(self, workflow: str) -> list[Event]:
        """The events that a pause holds, or that wait for the rest of a formula."""
        await self.spec(workflow)
        state = await self._trigger_state(workflow, seconds=None)
        return list(state.events) if state else []

    async def audit(
        self, subject: str | None = None, *, limit: int = 50, before: str | None = None
    ) -> list[Action]:
        """Who did what by hand, newest first: to anything, or to one workflow or run."""
        history = await self._history()
        if before and not history.actions.exists(before):
            raise UsageError(
                f"There is no action {before!r} to list from. Start from the first page."
            )
        # A name such as `feed` is also how some runs' ids start.
        run = history.runs.find(subject) if subject and subject not in history.deployed() else None
        return history.actions.about(run.run_id if run else subject, limit, before)

    async def dead_letters(self) -> list[DeadLetter]:
        """Records that a service could not act on and that nobody has dealt with, oldest first."""
        installation, history = await self.connect()
        if history.limit is not None:  # they belong to no project
            return []
        await history.catch_up(topics.ACTIONS)
        settled = {
            each.subject
            for verb in ("replay", "dismiss")
            for each in history.actions.about(verb, -1)
        }
        return [
            letter
            for letter in await readers.read_whole(installation, topics.DEAD_LETTERS)
            if isinstance(letter, DeadLetter) and letter.id not in settled
        ]

    async def variables(self) -> dict[str, Any]:
        return await (await self.connect()).installation.variables.current()

    async def status(self) -> Health:
        """Which services answer, and what needs attention."""
        await self.connect()
        asked = {
            "trigger": self._trigger_states(),
            "planner": self._ask_every_partition(AskPlanner(*request_fields()), QUICK_SECONDS),
            "dispatcher": self._dispatch_state(None),
            "notifier": self._ask_every_partition(AskNotifier(*request_fields()), QUICK_SECONDS),
        }
        replies = await asyncio.gather(*asked.values(), return_exceptions=True)
        answers: dict[str, Any] = {
            name: reply
            for name, reply in zip(asked, replies, strict=True)
            if not isinstance(reply, BaseException)
        }
        dispatch = answers.get("dispatcher", DispatchState([], {}, {}))
        served = {queue for runner in dispatch.runners for queue in runner.queues}
        problems = [f"The {name} does not answer." for name in asked if name not in answers]
        problems += [
            f"No runner serves the queue {queue}, where {count:,} tasks wait."
            for queue, count in dispatch.waiting.items()
            if served.isdisjoint((queue, EVERY_QUEUE))
        ]
        problems += [
            f"{state.workflow}: {error}"
            for state in answers.get("trigger", ())
            for error in state.errors.values()
        ]
        if undelivered := sum(answers.get("notifier", ())):
            problems.append(f"Alerts that are not delivered yet: {undelivered:,}.")
        if letters := await self.dead_letters():
            problems.append(f"Dead letters: {len(letters):,}. See `headrace dead-letters`.")
        services = {name: name in answers for name in asked}
        return Health(services, dispatch.runners, dispatch.waiting, problems)

    async def _trigger_state(
        self, workflow: str, seconds: float | None = QUICK_SECONDS
    ) -> TriggerState | None:
        """With its pending events. None if the trigger service does not have the workflow."""
        answer = await self._ask(AskTrigger(*request_fields(workflow), with_events=True), seconds)
        return next(iter(msgspec.convert(answer, list[TriggerState])), None)

    async def _trigger_states(self) -> list[TriggerState]:
        answers = await self._ask_every_partition(AskTrigger(*request_fields()), QUICK_SECONDS)
        _, history = await self.connect()
        shares = msgspec.convert(answers, list[list[TriggerState]])
        return [state for share in shares for state in share if history.may_see(state.workflow)]

    async def _dispatch_state(
        self, run_id: str | None, seconds: float | None = QUICK_SECONDS
    ) -> DispatchState:
        answer = await self._ask(AskDispatcher(*request_fields(), run_id), seconds)
        state = msgspec.convert(answer, DispatchState)
        if (await self.connect()).history.limit is not None:
            # What follows the comma names those who hold the slots, of whatever project.
            state.reasons.update({k: re.sub(", .*", ".", why) for k, why in state.reasons.items()})
        return state
