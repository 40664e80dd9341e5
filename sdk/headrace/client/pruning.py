"""Removes old history, and the data that only it referred to.

A topic can be cut only from its start. So each partition is cut up to the first record of a run
that stays, and a marker hides whatever of the pruned runs lies beyond that.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import msgspec
from msgspec import Struct

from headrace.client.audit import request_fields
from headrace.client.bus.rpc import ask_every_partition
from headrace.history.local_copy import History
from headrace.history.pruning import RUN_TOPICS
from headrace.history.runs import RunFilter
from headrace_events import topics
from headrace_events.installation.installation import Installation
from headrace_events.messages.operations import AskTriggerBlobs, HistoryPruned, PruneRuns
from headrace_events.messages.public import DeadLetter, RunStatus
from headrace_events.records import Partition, Positions, Record
from headrace_model.durations import Duration, describe_duration, parse_duration
from headrace_model.errors import UsageError
from headrace_model.graph import Graph

# A blob is written a moment before whatever refers to it, by a clock that may differ.
BLOB_GRACE = timedelta(minutes=10)
_PRUNE_SECONDS = 600
_RECORDS_PER_PUBLISH = 1000


class Pruned(Struct):
    before: datetime
    runs: int
    still_needed: int
    freed_bytes: int = 0  # of code and large values


def age_of(older_than: Duration) -> timedelta:
    """Stricter than other durations: 90 meant as days, or 6m as months, would remove it all."""
    age, text = parse_duration(older_than), str(older_than).strip()
    if older_than != 0 and re.fullmatch(r"[\d.]+", text):
        raise UsageError(f"The age {text} needs a unit, as in {text}d.")
    if re.fullmatch(r"[\d.]+ *m", text):
        count = age / timedelta(minutes=1)
        raise UsageError(
            f"The age {text} could be months or minutes. Write {30 * count:g}d or {60 * count:g}s."
        )
    return age


@dataclass
class Pruner:
    installation: Installation
    history: History

    async def prune(self, age: timedelta, letters: Sequence[DeadLetter], dry_run: bool) -> Pruned:
        installation, history = self.installation, self.history
        began, before = datetime.now(UTC), datetime.now(UTC) - age
        old = history.pruning.runs_ended_before(before)
        still_needed = sorted(old & await self._needed())
        result = Pruned(before, len(old) - len(still_needed), len(still_needed))
        if dry_run:
            return result
        # Every run with a record before these positions is known to history once it has caught up.
        cuts = history.positions(
            [p for topic in RUN_TOPICS for p in installation.partitions(topic)]
        )
        # Its answer also shows that the trigger service has read all that may be cut.
        held = await ask_every_partition(installation, AskTriggerBlobs(*request_fields()))
        kept = await installation.blobs.pack(msgspec.json.encode(still_needed))
        request = PruneRuns(*request_fields(), before, kept, describe_duration(age), result.runs)
        held += await ask_every_partition(installation, request, _PRUNE_SECONDS)
        await installation.publish(HistoryPruned(before, kept))
        # Runs first: one that was repaired meanwhile must not count as old.
        await history.catch_up(
            topics.RUN_STATUS, topics.TASK_STATUS, topics.TASK_LOGS, topics.ACTIONS
        )
        await installation.bus.trim(self._up_to_the_first_kept(cuts) | await self._up_to(before))
        in_use = {id for ids in held for id in ids}
        in_use |= {each.value_blob.id for each in letters if each.value_blob}
        result.freed_bytes = await self._delete_blobs(min(before, began), in_use)
        return result

    async def _needed(self) -> set[str]:
        """Runs that a live run may yet wait for, and those that `depends_on_past` looks back to."""
        history = self.history
        needed = history.pruning.partners_of_active_runs()
        for name, deployed in history.deployed().items():
            if Graph(await history.spec(deployed.definition.release.version)).reads_earlier_runs:
                runs = await history.runs.every_status(RunFilter(workflows=[name]))
                keyless = [run for run in runs if run.key is None and run.state != "skipped"]
                needed |= _predecessors(keyless) | _predecessors_by_key(runs)
        return needed

    def _up_to_the_first_kept(self, cuts: Positions) -> Positions:
        for topic in RUN_TOPICS:
            for key, first in self.history.pruning.first_offsets(topic).items():
                partition = self.installation.partition_for(topic, key)
                cuts[partition] = min(cuts[partition], first)
        return cuts

    async def _up_to(self, before: datetime) -> Positions:
        """For the topics whose records belong to no run."""
        bus, cuts = self.installation.bus, {}
        await self.installation.refresh_layout()
        for topic in (topics.ASSET_UPDATES, topics.ALERTS):
            for partition, end in (await bus.ends(self.installation.partitions(topic))).items():
                cuts[partition] = await self._first_since(partition, end, before)
        return cuts

    async def _first_since(self, partition: Partition, end: int, time: datetime) -> int:
        cut = 0
        async with self.installation.bus.read({partition: 0}) as reader:
            while not reader.reached({partition: end}):
                for delivery in await reader.read(0.05):
                    if delivery.appended_at >= time.timestamp() or delivery.offset >= end:
                        return cut
                    cut = delivery.offset + 1
        return cut

    async def _delete_blobs(self, before: datetime, in_use: set[str]) -> int:
        """What a run writes is younger than its request. All else that is needed is named."""
        history, bus = self.history, self.installation.bus
        await history.catch_up(topics.DEPLOYMENTS)
        runs = await history.runs.every_status(RunFilter())
        releases = [each.definition.release for each in history.deployed().values()]
        releases += map(history.release, {run.version for run in runs})
        blobs = [blob for each in releases for blob in (each.bundle, each.spec.blob)]
        in_use |= {blob.id for blob in (*blobs, *(run.events_blob for run in runs)) if blob}
        in_use |= history.pruning.deployment_blobs()
        oldest_request = history.pruning.oldest_request()
        cutoff = (
            min(before.timestamp(), oldest_request or before.timestamp())
            - BLOB_GRACE.total_seconds()
        )

        to_delete: dict[tuple[Partition, bytes], int] = {}
        ends = await bus.ends(self.installation.partitions(topics.BLOBS))
        async with bus.read(dict.fromkeys(ends, 0)) as reader:
            async for batch in reader.until(ends):
                for partition, _, key, value, _, appended_at in batch:
                    id = (key or b"").decode().partition("/")[0]
                    if key and value and appended_at < cutoff and id not in in_use:
                        to_delete[partition, key] = len(value)
                    elif key and not value:
                        to_delete.pop((partition, key), None)
        tombstones = [Record(partition, key, None) for partition, key in to_delete]
        for start in range(0, len(tombstones), _RECORDS_PER_PUBLISH):
            await bus.publish(tombstones[start : start + _RECORDS_PER_PUBLISH])
        return sum(to_delete.values())


def _predecessors(runs: list[RunStatus]) -> set[str]:
    """The last run in logical time, and the one before each that is live."""
    ordered = sorted(runs, key=lambda run: (run.logical_time, run.time))
    following: list[RunStatus | None] = [*ordered[1:], None]
    return {
        run.run_id
        for run, after in zip(ordered, following, strict=False)
        if after is None or not after.state.ended
    }


def _predecessors_by_key(newest_first: list[RunStatus]) -> set[str]:
    """Each key's runs back from its last, and from each live one, to one that was not passed over.

    The planner finds a key's previous run through those between, so they are kept too.
    """
    needed: set[str] = set()
    is_reached: dict[str, bool] = {}
    for run in newest_first:
        if run.key is not None and (is_reached.get(run.key, True) or not run.state.ended):
            needed.add(run.run_id)
            is_reached[run.key] = run.state not in ("success", "failed")
    return needed
