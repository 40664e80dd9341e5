"""The installation as a whole: its health, audit trail and dead letters, and pruning it."""

import asyncio
import time
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from msgspec import Meta, Struct, convert

from headrace.client import replays
from headrace.client.audit import action, request_fields
from headrace.client.http.routes import Sent
from headrace.client.pruning import Pruned, Pruner
from headrace.client.retention.storage import disk_warning, storage_of
from headrace.client.verb_decorator import VerbGroup, verb
from headrace.history.backlogs import schedule_warning
from headrace.history.documents import Health
from headrace.history.runs import RunFilter
from headrace_events import topics
from headrace_events.installation.installation import Installation
from headrace_events.messages.notifier_inbox import AskNotifier, Undelivered
from headrace_events.messages.operations import Action, AskPlanner
from headrace_events.messages.public import DeadLetter
from headrace_events.messages.replies import DispatchState, RunnerState
from headrace_events.processor.examination import Subject, examine
from headrace_model import limits
from headrace_model.durations import Duration, describe_duration, parse_age
from headrace_model.errors import NotFound, Unreachable, UsageError, suggest
from headrace_model.policy import EVERY_QUEUE

_EXAMINE_SECONDS = 10

RecordValue = Annotated[bytes, Meta(max_length=2 * limits.EVENT_DATA_BYTES)]
Age = Annotated[
    Duration,
    Sent(
        Annotated[str, Meta(examples=["90d"])], lambda age: f"{parse_age(age).total_seconds():f}s"
    ),
]


class Replayed(Struct):
    letters: int


class InstallationVerbs(VerbGroup):
    @verb("GET", "/status")
    async def status(self) -> Health:
        """Which services answer, and what needs attention."""
        installation, _ = await self._bus.connect()
        asked = {
            "trigger": self._bus.trigger_states(),
            "planner": self._bus.ask_every_partition(AskPlanner(*request_fields())),
            "dispatcher": self._bus.dispatch_state(None),
            "notifier": self._bus.ask_every_partition(AskNotifier(*request_fields())),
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
        problems += await _stopped_partitions(installation, asked.keys() - answers.keys())
        problems += [
            f"No runner serves the queue {queue}, where {count:,} tasks wait."
            for queue, count in dispatch.waiting.items()
            if served.isdisjoint((queue, EVERY_QUEUE))
        ]
        problems += [
            f"{state.workflow}: {error}"
            for state in answers.get("trigger", {}).values()
            for error in state.errors.values()
        ]
        backlogs = (await self._bus.history()).backlogs.largest_first(datetime.now(UTC))
        triggers = sorted(answers.get("trigger", {}).items())
        paused = {name: it.paused_by for name, it in triggers if it.paused_by}
        problems += [
            schedule_warning(each)
            for each in backlogs
            if each.is_falling_behind and each.workflow not in paused
        ]
        history = await self._bus.history(topics.ALERTS)
        problems += history.alerts.clock_jumps(time.time())
        stale = history.alerts.stale_assets().values()
        problems += [each.reason for each in stale if history.may_see(each.workflow)]
        problems += [_describe_skew(each) for each in dispatch.runners if each.clock_ahead]
        problems += _describe_undelivered(answers.get("notifier", []))
        if letters := await self.dead_letters():
            problems.append(f"Dead letters: {len(letters):,}. See `headrace dead-letters`.")
        storage = await storage_of(installation)
        problems += filter(None, [disk_warning(storage)])
        services = {name: name in answers for name in asked}
        lags = [each for state in answers.get("trigger", {}).values() for each in state.topics]
        lags.sort(key=lambda each: -each.records)
        recent = RunFilter(
            states=["failed"], requested=(datetime.now(UTC) - timedelta(days=1), None)
        )
        found = sorted(
            history.runs.active_or_failed(recent), key=lambda it: (-it.failed, it.workflow)
        )
        failed = {each.workflow: each.failed for each in found}
        return Health(
            services,
            dispatch.runners,
            dispatch.waiting,
            problems,
            backlogs,
            lags,
            storage,
            failed,
            paused,
        )

    @verb("GET", "/runners", operation="list_runners", paged=True)
    async def runners(self) -> list[RunnerState]:
        """The runners that the dispatcher knows."""
        return (await self._bus.dispatch_state(None, seconds=None)).runners

    @verb("GET", "/queues")
    async def queues(self) -> DispatchState:
        """The runners, and what waits for each queue and pool."""
        return await self._bus.dispatch_state(None)

    @verb("GET", "/audit", operation="list_actions", paged=True)
    async def audit(
        self, subject: str | None = None, *, limit: int = 50, before: str | None = None
    ) -> list[Action]:
        """Who did what by hand, newest first: to anything, or to one workflow or run."""
        history = await self._bus.history()
        if before and not history.actions.exists(before):
            raise UsageError(
                f"There is no action {before!r} to list from. Start from the first page."
            )
        # A name such as `feed` is also how some runs' ids start.
        run = history.runs.find(subject) if subject and not history.find_workflow(subject) else None
        return history.actions.about(run.run_id if run else subject, limit, before)

    @verb("GET", "/dead-letters", all_projects=True, operation="list_dead_letters", paged=True)
    async def dead_letters(self) -> list[DeadLetter]:
        """Records that a service could not act on and that nobody has dealt with, oldest first."""
        installation, history = await self._bus.connect()
        if history.only_project is not None:  # they belong to no project
            return []
        await history.catch_up(topics.ACTIONS)
        settled = {
            it.subject for verb in replays.SETTLING for it in history.actions.about(verb, -1)
        }
        return [
            letter
            async for _, letter in installation.read_whole(topics.DEAD_LETTERS)
            if isinstance(letter, DeadLetter) and letter.id not in settled
        ]

    @verb("POST", "/dead-letters/{letter}/replay", role="operator", all_projects=True)
    async def replay(
        self, letter: str, value: RecordValue | None = None, *, dismiss: bool = False
    ) -> None:
        """Put a dead letter back on its topic, as it was or as `value`, or just dismiss it."""
        if dismiss and value is not None:
            raise UsageError("A dismissed letter is not published. Correct it or dismiss it.")
        letters = {each.id: each for each in await self.dead_letters()}
        if letter not in letters:
            raise NotFound(f"There is no dead letter {letter!r}. {suggest(letter, letters)}")
        installation, found = (await self._bus.connect()).installation, letters[letter]
        records = [installation.record(action("dismiss" if dismiss else "replay", letter))]
        if not dismiss:
            if found.source_topic not in replays.REPLAYABLE_TOPICS:
                raise UsageError(
                    "Only a trigger's events can be replayed. If this one failed a run, repair "
                    "the run; then dismiss the letter."
                )
            original = await replays.record_of(installation, found)
            records.insert(0, original if value is None else replays.corrected(original, value))
        await installation.bus.publish(records)

    @verb("POST", "/dead-letters/replay", role="operator", all_projects=True, answer=Replayed)
    async def replay_all(self, workflow: str, *, dismiss: bool = False) -> int:
        """Replay, oldest first, or dismiss each event that a workflow's trigger could not take."""
        await self._bus.spec(workflow)
        installation, _ = await self._bus.connect()
        letters = await self.dead_letters()
        return await replays.replay_for(installation, workflow, letters, dismiss=dismiss)

    @verb("POST", "/prune", role="admin", all_projects=True)
    async def prune(self, older_than: Age, *, dry_run: bool = False) -> Pruned:
        """Remove the runs that ended longer ago than this, with their logs and data."""
        age = parse_age(older_than)
        return await Pruner(*await self._bus.connect()).prune(age, dry_run=dry_run)


async def _stopped_partitions(installation: Installation, silent: Collection[str]) -> list[str]:
    """As far as can be told in a moment, and with what the caller may read."""

    async def look(subject: Subject) -> str | None:
        try:
            found = await asyncio.wait_for(examine(installation, subject), _EXAMINE_SECONDS)
        except (TimeoutError, Unreachable):
            return None
        return found.describe() if found.obstacles else None

    subjects = [each for each in Subject.all_of(installation) if each.service in silent]
    return list(filter(None, await asyncio.gather(*map(look, subjects))))


def _describe_skew(runner: RunnerState) -> str:
    by = describe_duration(timedelta(seconds=abs(runner.clock_ahead)))
    way = "ahead of" if runner.clock_ahead > 0 else "behind"
    return f"The clock of the runner {runner.id} is {by} {way} the dispatcher's."


def _describe_undelivered(answers: list[Any]) -> list[str]:
    partitions = [
        Undelivered(each) if isinstance(each, int) else convert(each, Undelivered)
        for each in answers
    ]
    problems = []
    if alerts := sum(each.alerts for each in partitions):
        problems.append(f"Alerts that are not delivered yet: {alerts:,}.")
    if events := sum(each.lineage_events for each in partitions):
        why = max(each.lineage_error for each in partitions)
        problems.append(f"OpenLineage events that are not delivered yet: {events:,}. {why}")
    return problems
