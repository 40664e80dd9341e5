"""Finds where the bus disagrees with what one partition of a service has stored. It only reads."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from headrace_events import topics
from headrace_events.installation.installation import Installation
from headrace_events.positions import (
    CHECKPOINT_KEY,
    MARKS_KEPT,
    Checkpoint,
    Position,
    Version,
    mark_of,
    unpack,
)
from headrace_events.records import Delivery, Partition, Positions, StoredState
from headrace_events.system.sqlite import CacheDamaged
from headrace_events.topics import Topic

_ADVICE = "Run `headrace doctor`."


class Cause(Enum):
    MISSING = "is missing"
    CHANGED = "has been replaced, or has lost records that the {service} had read"
    DELETED = "has lost records that the {service} had not read yet"
    STATE_LOST = "has been replaced, or has lost state that the {service} had committed"
    END_LOST = "has lost its last records, which the {service} had read. It goes on from there"


class Disagreement(NamedTuple):
    partition: Partition
    cause: Cause

    def describe(self, service: str) -> str:
        cause = self.cause.value.format(service=service)
        return f"Partition {self.partition.number} of the topic {self.partition.topic} {cause}."


class Subject(NamedTuple):
    """One partition of a service."""

    service: str
    changelog: Partition
    inputs: Sequence[Topic]
    broadcast: Topic | None = None

    @classmethod
    def all_of(cls, installation: Installation) -> list["Subject"]:
        return [
            cls(service, changelog, inputs)
            for service, inputs in topics.INPUTS.items()
            for changelog in installation.partitions(topics.BY_NAME[f"{service}-state"])
        ]

    def partitions(self, installation: Installation) -> list[Partition]:
        """Partitions that were added to an input are dealt out in turn."""
        own = [
            each
            for topic in self.inputs
            for each in installation.partitions(topic)
            if each.number % installation.partition_count == self.changelog.number
        ]
        return own + (installation.partitions(self.broadcast) if self.broadcast else [])

    def checkpoint_in(self, state: StoredState) -> Checkpoint:
        return Checkpoint.decode(state.get(CHECKPOINT_KEY), self.changelog.number)


@dataclass
class Examination:
    subject: Subject
    checkpoint: Checkpoint = field(default_factory=lambda: Checkpoint([]))  # to go on from
    disagreements: list[Disagreement] = field(default_factory=list)
    latest: Version = field(default_factory=Version)  # that is known to have been committed
    last_known: Positions = field(default_factory=dict)  # from outside the changelog

    @property
    def obstacles(self) -> list[Disagreement]:
        return [each for each in self.disagreements if each.cause is not Cause.END_LOST]

    def describe(self) -> str:
        service, changelog, *_ = self.subject
        causes = " ".join(each.describe(service) for each in self.obstacles)
        return f"Partition {changelog.number} of the {service} is stopped. {causes} {_ADVICE}"


async def examine(
    installation: Installation, subject: Subject, state: StoredState | None = None
) -> Examination:
    """An owner passes its `state`. Work that goes on meanwhile, or a broker that is behind, can
    show an obstacle that is not there, so look again before you believe one."""
    bus, changelog, result = installation.bus, subject.changelog, Examination(subject)
    used = [topics.BY_NAME[changelog.topic], *subject.inputs, topics.DEPLOYMENTS]
    layout = await installation.refresh_layout(used)
    own = subject.partitions(installation)
    if absent := [each for each in (changelog, *own) if each.number >= layout.get(each.topic, 0)]:
        result.disagreements = [Disagreement(each, Cause.MISSING) for each in absent]
        return result

    await _read_last_known(installation, own, result)  # first, so that the changelog is no older
    stored = state.get(CHECKPOINT_KEY) if state else await bus.committed(changelog, CHECKPOINT_KEY)
    result.checkpoint = Checkpoint.decode(stored, changelog.number)
    positions = dict.fromkeys(own, Position()) | result.checkpoint.positions
    if result.checkpoint.version < result.latest:
        result.checkpoint = result.checkpoint.with_positions(positions)
        result.disagreements = [Disagreement(changelog, Cause.STATE_LOST)]
        return result

    present = [each for each in positions if each.number < layout[each.topic]]
    result.disagreements = [
        Disagreement(it, Cause.MISSING) for it in positions if it not in present
    ]
    starts, ends = await asyncio.gather(bus.starts(present), bus.ends(present))
    for partition in present:
        before, start = positions[partition], starts[partition]
        after = await _place(installation, partition, before, start, ends[partition])
        if after is None:
            cause = Cause.CHANGED
        elif start > before.offset and partition.topic in topics.INTERNAL:
            cause = Cause.DELETED  # only this service trims it, and only what it has committed
        else:
            positions[partition], cause = after, Cause.END_LOST
            if after.offset == before.offset and after.missing == before.missing:
                continue
        result.disagreements.append(Disagreement(partition, cause))
    result.checkpoint = result.checkpoint.with_positions(positions)
    return result


async def _read_last_known(
    installation: Installation, own: list[Partition], result: Examination
) -> None:
    """A changelog cannot tell what it has lost, but the consumer group and a cache can."""
    bus, subject = installation.bus, result.subject
    reported = await bus.reported(subject.service, own)
    result.last_known = {partition: offset for partition, (offset, _) in reported.items()}
    versions = [Version.from_note(note, installation.id) for _, note in reported.values()]
    async with bus.cached_states(subject.changelog, installation.cache_folder()) as states:
        for state in states:
            with suppress(CacheDamaged):
                checkpoint = subject.checkpoint_in(state)
                versions.append(checkpoint.version)
                for partition, position in checkpoint.inputs:
                    known = result.last_known.get(partition, 0)
                    result.last_known[partition] = max(known, position.offset)
    result.latest = max(versions, default=Version())


async def _place(
    installation: Installation, partition: Partition, position: Position, start: int, end: int
) -> Position | None:
    bus, now = installation.bus, installation.now()

    async def stored(first: int, stop: int) -> list[Delivery]:
        first, stop = max(first, start), min(stop, end)
        return await bus.stored(partition, first, stop) if first < stop else []

    if (last := position.last_mark) is None:
        # It is taken on trust this once, and has marks from here on.
        before = await stored(position.offset - MARKS_KEPT, position.offset)
        placed = position.placed_in(start, end, (), now)
        return placed and placed.advanced(position.offset, before)
    records = await stored(last.offset, last.offset + 1)
    if last not in map(mark_of, records):
        records = await stored(unpack(position.marks)[0].offset, last.offset)
        start = (await bus.starts([partition]))[partition]  # it may have been trimmed meanwhile
    return position.placed_in(start, end, records, now)


async def examine_with_care(
    installation: Installation, subject: Subject, seconds: float = 1
) -> Examination:
    """Only an obstacle that is still there after two more looks, `seconds` apart, is given."""
    found = await examine(installation, subject)
    for _ in range(2):
        if found.obstacles:
            await asyncio.sleep(seconds)
            found = await examine(installation, subject)
    return found
