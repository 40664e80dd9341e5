"""How a partition that is stopped can go on, what each way costs, and taking one."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from headrace_events import topics
from headrace_events.bus.interface import Owner
from headrace_events.installation.installation import Installation
from headrace_events.messages.operations import Action
from headrace_events.positions import CHECKPOINT_KEY, Checkpoint, Position, Version
from headrace_events.processor.examination import Cause, Disagreement, Examination, examine
from headrace_events.records import Partition, Positions, StoredState
from headrace_model.errors import UsageError

_RECORDS_AT_ONCE = 500
_ROWS_AT_ONCE = 100
_IF_REPEATED = {
    "trigger": "An update with no id that had started runs starts them again.",
    "planner": "A run that is no longer in its state runs again.",
    "dispatcher": "A task that has run may run again.",
    "notifier": "Notifications that were sent are sent again.",
}
_IF_SKIPPED = {
    "trigger": "New events among them start no run.",
    "planner": "Runs that they request never start, and those that they report on never end.",
    "dispatcher": "Tasks that they queue never start: cancel and repair their runs.",
    "notifier": "Nobody is notified of them.",
}
_STATE = {
    "trigger": (
        "Pending events and pauses are lost, and seen ids and files are forgotten, so those can "
        "start runs again."
    ),
    "planner": "Runs in flight never end, and earlier runs cannot be repaired.",
    "dispatcher": "Queued tasks never start: restart all runners, then cancel and repair runs.",
    "notifier": "Notifications that were not delivered yet are lost.",
}


@dataclass
class Way:
    name: str
    effect: str
    # The new position in each input that it moves. None is for a partition that is gone.
    positions: dict[Partition, Position | None] = field(default_factory=dict)


async def ways_out(
    installation: Installation, examination: Examination, obstacle: Disagreement
) -> list[Way]:
    """The one that is likely to cost least comes first."""
    partition, cause = obstacle
    if cause is Cause.STATE_LOST:
        return await _for_lost_state(installation, examination)
    if cause is Cause.MISSING:
        if partition not in examination.checkpoint.positions:
            return []  # the topic has to be made again first
        return [Way("skip", "Forget the partition. What was unread is lost.", {partition: None})]
    bus, service = installation.bus, examination.subject.service
    start, end = (
        (await bus.starts([partition]))[partition],
        (await bus.ends([partition]))[partition],
    )

    def at(offset: int) -> dict[Partition, Position | None]:
        return {partition: Position(offset, rewound_at=installation.now())}

    if cause is Cause.DELETED:
        lost = start - examination.checkpoint.positions[partition].offset
        effect = f"Go on with what is there. Up to {lost:,} records are lost."
        return [Way("resume", f"{effect} {_IF_SKIPPED[service]}", at(start))]
    records = f"its records (up to {end - start:,})"
    ways = [
        Way("reread", f"Handle all {records}. {_IF_REPEATED[service]}", at(start)),
        Way("skip", f"Pass over all {records}. {_IF_SKIPPED[service]}", at(end)),
    ]
    if time := examination.checkpoint.positions[partition].time:
        first = await _first_after(installation, partition, time, start, end)
        effect = (
            f"Pass over the records that are no newer than the last one handled (up to "
            f"{first - start:,}), and handle the rest (up to {end - first:,}). If their "
            "timestamps are right, nothing is repeated, and nothing that is there is lost."
        )
        ways.insert(0, Way("resume", effect, at(first)))
    return ways


async def _first_after(
    installation: Installation, partition: Partition, time: float, start: int, end: int
) -> int:
    for first in range(start, end, _RECORDS_AT_ONCE):
        stop = min(first + _RECORDS_AT_ONCE, end)
        for record in await installation.bus.stored(partition, first, stop):
            if record.appended_at > time:
                return record.offset
    return end


async def _for_lost_state(installation: Installation, examination: Examination) -> list[Way]:
    bus, subject, kept = installation.bus, examination.subject, examination.checkpoint.positions
    # What is deployed is part of the state, so that topic is read on from where the state is.
    inputs = [each for each in kept if each.topic != topics.DEPLOYMENTS.name]
    starts, ends = await bus.starts(inputs), await bus.ends(inputs)
    loss = f"Go on with what is left of the state. {_STATE[subject.service]}"
    repeated, skipped = _IF_REPEATED[subject.service], _IF_SKIPPED[subject.service]

    def within(offset_of: Callable[[Partition], int]) -> Positions:
        return {it: max(starts[it], min(offset_of(it), ends[it])) for it in inputs}

    def way(name: str, effect: str, offsets: Positions) -> Way:
        moved = {it: Position(at, rewound_at=kept[it].rewound_at) for it, at in offsets.items()}
        return Way(name, f"{loss} {effect}", {**moved})

    def count(before: Positions, after: Positions) -> str:
        return f"{sum(max(0, after[each] - before[each]) for each in inputs):,}"

    stored = within(lambda it: kept[it].offset)
    known = within(lambda it: max(examination.last_known.get(it, 0), kept[it].offset))
    resumed = "Read on from the last positions that it reported, which may be 5 s behind."
    ways = [
        way("resume", f"{resumed} {repeated}", known),
        way("reread", f"Handle again about {count(stored, known)} records. {repeated}", stored),
        way("skip", f"Pass over up to {count(known, ends)} unread records. {skipped}", ends),
    ]
    async with bus.cached_states(subject.changelog, installation.cache_folder()) as states:
        if cache := _newest(examination, states):
            effect = "Put back the state from this machine's cache"
            if subject.checkpoint_in(cache).version == examination.latest:
                effect += ", which has the last commit that is known. If the service was killed,"
                effect += " its last second of work may be done again."
            else:
                effect += f". It lacks later commits, whose input is handled again. {repeated}"
            ways.insert(0, Way("cache", effect))
    return ways


def _newest(examination: Examination, states: list[StoredState]) -> StoredState | None:
    """The latest cache, if it has more than the changelog."""

    def version(state: StoredState) -> Version:
        return examination.subject.checkpoint_in(state).version

    newer = [each for each in states if version(each) > examination.checkpoint.version]
    return max(newer, key=version, default=None)


async def take(
    installation: Installation, seen: Examination, obstacle: Disagreement, name: str, audit: Action
) -> None:
    """Takes the partition over for one commit. Its service then goes on by itself."""
    bus, subject = installation.bus, seen.subject
    with tempfile.TemporaryDirectory(dir=installation.cache_folder()) as folder:
        async with bus.own(subject.changelog, Path(folder)) as owner:
            found = await examine(installation, subject, owner.state)
            is_there = obstacle in found.obstacles
            ways = await ways_out(installation, found, obstacle) if is_there else []
            if (way := next((each for each in ways if each.name == name), None)) is None:
                raise UsageError("The bus has changed meanwhile. Run `headrace doctor` again.")
            before = found.checkpoint
            if name == "cache":
                before = await _put_back(installation, found, owner)
            inputs = [(it, at) for it, at in (before.positions | way.positions).items() if at]
            now = installation.now()
            latest = max(found.latest, before.version)
            version = Version(max(int(now.timestamp() * 1000), latest.repaired_at + 1))
            changes = {CHECKPOINT_KEY: Checkpoint(inputs, version, now).encode()}
            await owner.commit([installation.record(audit)], changes)


async def _put_back(installation: Installation, found: Examination, owner: Owner) -> Checkpoint:
    """All but the checkpoint, so that the partition stays stopped if this is cut short."""
    folder = installation.cache_folder()
    async with installation.bus.cached_states(found.subject.changelog, folder) as states:
        cache = _newest(found, states)
        assert cache
        keys = {key for state in (owner.state, cache) for key, _ in state.scan("")}
        changed = (it for it in keys - {CHECKPOINT_KEY} if cache.get(it) != owner.state.get(it))
        while some := list(islice(changed, _ROWS_AT_ONCE)):
            await owner.commit([], {key: cache.get(key) for key in some})
        return found.subject.checkpoint_in(cache)
