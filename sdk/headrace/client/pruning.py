"""Removes old history, and the data that only it referred to.

The planner forgets the runs, a marker hides them from history, and only then are records and blobs
deleted. Each step can be repeated, so the next prune finishes one that was interrupted.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import msgspec
from msgspec import Struct

from headrace.client import partition_history, replays
from headrace.client.audit import request_fields
from headrace.client.bus.rpc import NoReply, ask, ask_every_partition
from headrace.client.retention import old_deployments, successes, trimming, unread
from headrace.client.retention.successes import Successes
from headrace.client.retention.trimming import Rule, Span, Trimmer
from headrace.client.retention.unused_blobs import InUse, delete_unused, size_of_unused
from headrace.connections.value_store import ValueStore
from headrace.history.fold import FAILED_DEPLOY
from headrace.history.local_copy import CacheEmptied, History
from headrace.history.pruning import RUN_TOPICS, Success
from headrace.history.runs import RunFilter
from headrace.values.references import tables_in
from headrace_events import topics
from headrace_events.installation import catalog, kept_history
from headrace_events.installation.installation import Installation
from headrace_events.messages.base import Message
from headrace_events.messages.operations import (
    Action,
    AskDispatcherBlobs,
    AskTrigger,
    AskTriggerBlobs,
    ForgetOld,
    HistoryPruned,
    PruneRuns,
)
from headrace_events.messages.payloads import Payload, blob_ids
from headrace_events.messages.public import Alert, DeadLetter, RunStatus
from headrace_events.messages.storage import Deployment
from headrace_events.records import Delivery, Positions
from headrace_model.durations import describe_duration
from headrace_model.graph import Graph
from headrace_model.limits import MIB, describe_size
from headrace_model.values import TABLE

# A blob is written a moment before whatever refers to it, by a clock that may differ.
BLOB_GRACE = timedelta(minutes=10)
_SHORTEST_GRACE = timedelta(seconds=90)  # with a `retention` that is shorter than that
_PRUNE_SECONDS = 600
# Writers wait while a file of 0.1.0 is rewritten: about a second for the first, and ten at most.
_REWRITTEN_UNASKED, _REWRITTEN_BY_HAND = 64 * MIB, 1024 * MIB
# In the order in which they are trimmed: a dead letter says that an update is none, and an action
# that a letter is settled.
_TRIMMED = (*RUN_TOPICS, topics.ASSET_UPDATES, topics.ALERTS)
_TRIMMED_BY_RETENTION = (*_TRIMMED, topics.DEAD_LETTERS, topics.ACTIONS, topics.DEPLOYMENTS)


class Pruned(Struct):
    before: datetime
    runs: int
    still_needed: int
    freed_bytes: int = 0  # of code, large values and tables
    returned_bytes: int | None = None  # by how much the folder of an embedded bus shrank
    reusable_bytes: int = 0  # free within its file, but not given back
    held_back: str | None = None  # why less was removed than was asked for


@dataclass
class Pruner:
    installation: Installation
    history: History
    _removed_runs: int | None = None  # once the planner has been asked to remove them

    async def prune(self, age: timedelta, *, dry_run: bool = False) -> Pruned:
        usage = await self.installation.bus.usage()
        now = datetime.now(UTC)
        try:
            result = await self._prune(age, now, dry_run=dry_run)
        except CacheEmptied:  # by a process that shares it, and was reading what has been trimmed
            removed = self._removed_runs
            result = await self._prune(age, now, dry_run=dry_run)
            result.runs = removed or result.runs
        if usage and not dry_run and (after := await self.installation.bus.usage()):
            result.returned_bytes = max(0, usage.used_bytes - after.used_bytes)
        return result

    async def expire(self, retention: timedelta, now: datetime) -> Pruned:
        """Also removes what `prune` leaves, such as seen ids and the audit trail."""
        return await self._prune(retention, now, by_retention=True)

    async def _prune(
        self, age: timedelta, now: datetime, *, dry_run: bool = False, by_retention: bool = False
    ) -> Pruned:
        installation, history, bus = self.installation, self.history, self.installation.bus
        if not dry_run:
            await bus.reserve_room(is_pruning=True)
        await installation.refresh_layout()
        trimmed = _TRIMMED_BY_RETENTION if by_retention else _TRIMMED
        partitions = [each for topic in trimmed for each in installation.partitions(topic)]
        # History then knows the run of every record before these.
        ends = await bus.ends([*partitions, kept_history.PARTITION])
        require_same_copy = await history.catch_up_to_prune(partitions)
        is_notified = any(each.definition.notify for each in history.deployed().values())
        pending = await unread.by_notifier(installation, has_subscribers=is_notified)
        ends = {it: min(end, pending.starts.get(it, end)) for it, end in ends.items()}
        span = Span(min(now - age, pending.since or now), datetime.now(UTC))
        result, staying = await self._choose(span)
        if span.before < now - age - timedelta(minutes=1):
            result.held_back = (
                "The notifier has not read the history since then. Start it, or remove `notify` "
                "from the workflows. With `openlineage_url`, it has to be started."
            )
        if dry_run:
            return result

        with_tables = await self._runs_with_stored_tables()
        # A short question first, so that a service that is down is not waited for long.
        await ask_every_partition(installation, AskTrigger(*request_fields()))
        # Its answer also shows that the trigger service has read all that may be cut.
        question = AskTriggerBlobs(*request_fields())
        in_use = _all(await ask_every_partition(installation, question, _PRUNE_SECONDS))
        kept = await installation.blobs.pack(msgspec.json.encode(sorted(staying)))
        audited = None if by_retention or self._removed_runs is not None else describe_duration(age)
        request = PruneRuns(*request_fields(), span.before, kept, audited, result.runs)
        require_same_copy()
        self._removed_runs = result.runs
        in_use |= _all(await ask_every_partition(installation, request, _PRUNE_SECONDS))
        await history.catch_up(topics.RUN_STATUS)  # a run may have been repaired meanwhile
        # Before history forgets the runs, so that a prune that stops here leaves nothing behind.
        result.freed_bytes += await self._delete_stored_tables(with_tables - staying, span.before)
        await self._remember_successes(span.before, staying)
        await partition_history.keep_states(installation, history)
        if any(each.max_age for each in history.assets.declared().values()):
            await history.catch_up(topics.ALERTS)  # that of a stale asset stays
        require_same_copy()
        await installation.publish(HistoryPruned(span.before, kept, by_retention))
        await history.catch_up(topics.ACTIONS, topics.RUN_STATUS)

        grace = min(BLOB_GRACE, max(age, _SHORTEST_GRACE)) if by_retention else BLOB_GRACE
        stored = await self._deployments()
        versions = await history.pruning.versions_of_runs()
        needed = await asyncio.to_thread(
            old_deployments.needed, stored, versions, span.before - grace
        )
        rules = self._rules(span, needed.offsets, await self._settled_letters())
        trimmer = Trimmer(bus, span, {it.name: rules[it.name] for it in trimmed}, require_same_copy)
        await trimmer.drop_copies(ends[kept_history.PARTITION])
        for partition in partitions:
            await trimmer.trim(partition, ends[partition])
        if by_retention:
            await self._forget_events(span)

        in_use |= trimmer.blobs | blob_ids(needed.releases) | await self._blobs_of_records()
        if (of_tasks := await self._blobs_of_ready_tasks(kept) if staying else set()) is None:
            result.held_back = "The dispatcher does not answer, so code and large values stay."
        else:
            require_same_copy()
            used = InUse(in_use | of_tasks, history.pruning.stays)
            old_blobs, freed = span._replace(before=span.before - grace), 0
            for partition in installation.partitions(topics.BLOBS):
                freed += await delete_unused(bus, partition, old_blobs, used)
            result.freed_bytes += freed
            if not by_retention and not result.held_back:
                result.held_back = await self._too_new(span, used, freed)
        most = _REWRITTEN_UNASKED if by_retention else _REWRITTEN_BY_HAND
        result.reusable_bytes = await bus.shrink(most)
        return result

    async def _runs_with_stored_tables(self) -> set[str]:
        if not (settings := self.installation.settings).value_store:
            return set()
        return set(await asyncio.to_thread(ValueStore(settings).runs))

    async def _delete_stored_tables(self, run_ids: set[str], before: datetime) -> int:
        """A run that history does not know is left alone: it may be another installation's."""
        old = [id for id in run_ids if self.history.pruning.has_ended_before(id, before)]
        if not old:
            return 0
        return await asyncio.to_thread(ValueStore(self.installation.settings).delete, old)

    async def _too_new(self, span: Span, in_use: InUse, freed_bytes: int) -> str | None:
        """Says so if the grace of blobs keeps more of them than were deleted."""
        bus, partitions = self.installation.bus, self.installation.partitions(topics.BLOBS)
        size = sum([await size_of_unused(bus, each, span, in_use) for each in partitions])
        if size <= max(freed_bytes, MIB):
            return None
        return (
            f"Up to {describe_size(size)} of large values stay, as they are less than ten minutes "
            "older than that. Prune again in ten minutes."
        )

    async def _choose(self, span: Span) -> tuple[Pruned, set[str]]:
        """With the runs that stay, although they began before the span."""
        history, queries, before = self.history, self.history.pruning, span.before
        needed = queries.partners_of_active_runs(before)
        for name, deployed in history.deployed().items():
            if Graph(await history.spec(deployed.definition.release.version)).reads_earlier_runs:
                runs = await history.runs.every_status(RunFilter(workflows=[name]))
                needed |= _predecessors([run for run in runs if run.state != "skipped"])
        for params in await queries.params_with(TABLE, before):  # such as a child's
            tables = tables_in(msgspec.json.decode(params))
            needed |= {table.run_id for _, table in tables if table.run_id}
        needed = {id for id in needed if queries.has_ended_before(id, before)}
        held, held_back = set[str](), None
        if not self.installation.settings.value_store:  # or nothing would ever delete their tables
            stored = await queries.runs_with_stored_tables()
            if held := {id for id in stored - needed if queries.has_ended_before(id, before)}:
                held_back = (
                    "Runs stay that have tables in a `value_store`, which is not set here. Give "
                    "whatever prunes the same `value_store` as the runners."
                )
        count = await queries.count_ended_before(before) - len(needed | held)
        result = Pruned(before, count, len(needed), held_back=held_back)
        return result, needed | held | queries.runs_that_outlast(before, span.now)

    async def _remember_successes(self, before: datetime, staying: set[str]) -> None:
        news = defaultdict[str, Successes](Successes)
        async for page in self.history.pruning.successes_before(before):
            runs = defaultdict[str, list[Success]](list)
            for run in page:
                if run.id not in staying:
                    runs[run.workflow].append(run)
            for workflow, own in runs.items():
                news[workflow] |= Successes.of(own)
        await successes.remember(self.installation.bus, news)

    def _rules(self, span: Span, deployments: set[int], settled: set[str]) -> dict[str, Rule]:
        stays = self.history.pruning.stays
        load_errors = {(each.project, each.time) for each in self.history.load_errors()}

        def is_of_kept_run(_: Delivery, message: Message) -> bool:
            return stays(getattr(message, "run_id", None) or "")

        stale = {each.reason for each in self.history.alerts.stale_assets().values()}

        def is_needed_alert(record: Delivery, alert: Message) -> bool:
            is_still_stale = isinstance(alert, Alert) and alert.reason in stale
            return is_still_stale or is_of_kept_run(record, alert)

        def is_needed_action(_: Delivery, action: Message) -> bool:
            if not isinstance(action, Action):
                return False
            if action.verb == FAILED_DEPLOY:
                return (action.subject, action.time.timestamp()) in load_errors
            return stays(action.subject)

        def is_unhandled_event(_: Delivery, letter: Message) -> bool:
            """The letter may be the only copy of the event."""
            return (
                isinstance(letter, DeadLetter)
                and letter.source_topic in replays.REPLAYABLE_TOPICS
                and letter.id not in settled
            )

        def if_old(rule: Callable[[Delivery, Message], bool]) -> Rule:
            return lambda record, message: not span.is_old(record) or rule(record, message)

        return {topic.name: is_of_kept_run for topic in RUN_TOPICS} | {
            topics.ASSET_UPDATES.name: if_old(is_of_kept_run),
            topics.ALERTS.name: if_old(is_needed_alert),
            topics.DEAD_LETTERS.name: if_old(is_unhandled_event),
            topics.ACTIONS.name: if_old(is_needed_action),
            topics.DEPLOYMENTS.name: if_old(lambda record, _: record.offset in deployments),
        }

    async def _settled_letters(self) -> set[str]:
        """From the topic, as history has already hidden the old actions."""
        return {
            each.subject
            async for _, each in self.installation.read_whole(topics.ACTIONS)
            if isinstance(each, Action) and each.verb in replays.SETTLING
        }

    async def _deployments(self) -> list[old_deployments.Stored]:
        stored = []
        async for record, each in self.installation.read_whole(topics.DEPLOYMENTS):
            if isinstance(each, Deployment):
                json = await self.installation.blobs.unpack(each.definitions)
                definitions = catalog.decode_definitions(json)
                stored.append(old_deployments.Stored(record.offset, each, definitions))
                await asyncio.sleep(0)
        return stored

    async def _forget_events(self, span: Span) -> None:
        """Has the trigger service forget old ids, and trims the local topics that it has read."""
        bus, request = self.installation.bus, ForgetOld(*request_fields(), span.before)
        answers = await ask_every_partition(self.installation, request, _PRUNE_SECONDS)
        cuts: Positions = {}
        for name, partition in (await bus.local_topics()).items():
            unread_from = [at for each in answers for topic, at in each if topic == name]
            end = min([(await bus.ends([partition]))[partition], *unread_from])
            cuts[partition] = await trimming.end_of_old(bus, partition, end, span)
        if cuts:
            await bus.trim(cuts)

    async def _blobs_of_records(self) -> set[str]:
        """Of those that belong to no run."""
        in_use: set[str] = set()
        for topic in (topics.DEPLOYMENTS, topics.DEAD_LETTERS, topics.ACTIONS):
            async for _, message in self.installation.read_whole(topic):
                if isinstance(message, Deployment):  # and not the code that it names
                    in_use |= blob_ids(message.definitions.blob)
                else:
                    in_use |= blob_ids(message)
        return in_use

    async def _blobs_of_ready_tasks(self, run_ids: Payload) -> set[str] | None:
        try:
            return set(await ask(self.installation, AskDispatcherBlobs(*request_fields(), run_ids)))
        except NoReply:
            return None


def _all(answers: Iterable[Iterable[str]]) -> set[str]:
    return {id for ids in answers for id in ids}


def _predecessors(runs: Sequence[RunStatus]) -> set[str]:
    """The run before each that is live, and the last one, as `depends_on_past` orders them.

    The last run of a key is left out if it succeeded, or each key would keep a run for ever.
    """
    by_key = defaultdict[str | None, list[RunStatus]](list)
    for run in reversed(runs):
        by_key[run.key].append(run)
    by_key[None].sort(key=lambda run: (run.logical_time, run.time))
    needed = set()
    for key, ordered in by_key.items():
        following: list[RunStatus | None] = [*ordered[1:], None]
        for run, after in zip(ordered, following, strict=False):
            if not after.state.ended if after else key is None or run.state != "success":
                needed.add(run.run_id)
    return needed
