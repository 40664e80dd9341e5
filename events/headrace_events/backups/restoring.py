"""Restores a backup into an empty bus."""

import asyncio
import secrets
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from functools import partial
from itertools import chain, islice
from pathlib import Path

from headrace_events import topics
from headrace_events.backups import file
from headrace_events.backups.file import BackupReader, Manifest
from headrace_events.backups.summary import Backup, OnProgress
from headrace_events.bus import open_bus
from headrace_events.bus.interface import Bus, Loader
from headrace_events.config.settings import Settings
from headrace_events.installation import identity
from headrace_events.installation.identity import STORAGE_FORMAT
from headrace_events.installation.layout import count_of
from headrace_events.messages.storage import InstallationCreated, RestoreBegun
from headrace_events.records import Delivery, Partition
from headrace_events.system.aio import wait_for_all
from headrace_events.topics import LOCAL, Topic
from headrace_model.errors import NewerFormat, Unreachable, UsageError, suggest

_OFFSETS_SKIPPED_AT_ONCE = 500_000
# A frame is mostly of one partition, and Kafka is quicker if many are written at once.
_FRAMES_AT_ONCE = 16


async def restore(
    settings: Settings, path: Path, on_progress: OnProgress, skip_topics: Collection[str] = ()
) -> Backup:
    with file.reading(path) as reader:
        manifest = await asyncio.to_thread(reader.check, partial(on_progress, "Checking"))
        counts = _topics_to_make(manifest, path, settings, skip_topics)
        async with open_bus(
            settings.bus, settings.namespace, create=True, settings=settings
        ) as bus:
            earlier = await _interrupted_restore(bus)
            async with bus.loader() as loader:
                begun = await _begin(bus, loader, counts, earlier)
                await _load(loader, reader, manifest, counts, on_progress)
                await _finish(bus, begun, manifest.partition_count)
    return Backup(str(path), manifest.time, reader.size, manifest.partition_count)


def _topics_to_make(
    manifest: Manifest, path: Path, settings: Settings, skip_topics: Collection[str]
) -> dict[Topic, int]:
    """With the number of partitions of each. A topic that is newer than the backup is empty."""
    stored, count = Counter(each.topic for each in manifest.partitions), manifest.partition_count
    local = [name.removeprefix(LOCAL) for name in stored if name.startswith(LOCAL)]
    unknown = [name for name in stored if not (name in topics.BY_NAME or name.startswith(LOCAL))]
    if unknown or manifest.storage_format > STORAGE_FORMAT:
        raise NewerFormat(f"{path} is a backup of an installation of a newer Headrace. Upgrade.")
    if settings.partitions not in (None, count):
        raise UsageError(
            f"The setting partitions is {settings.partitions}, but the installation in {path} has "
            f"{count}, and a restore keeps them. Remove the setting, or make it {count}."
        )
    for name in set(skip_topics) - set(local):
        raise UsageError(f"{path} has no local topic {name!r}. {suggest(name, local)}")
    own = [each for each in topics.ALL if each is not topics.INSTALLATION]
    counts = {each: stored[each.name] or count_of(each, count) for each in own}
    for name in local:
        if name not in skip_topics:
            topics.require_user_topic(name, settings.namespace)
            counts[topics.local(name)] = 1
    return counts


async def _interrupted_restore(bus: Bus) -> RestoreBegun | None:
    found = await identity.read(bus) if await bus.layout([topics.INSTALLATION]) else None
    if isinstance(found, InstallationCreated):
        raise UsageError(
            f"There is an installation at {bus.address} in this namespace already, and a restore "
            "needs an empty bus. Name a new folder with --bus, or another --namespace."
        )
    return found


async def _begin(
    bus: Bus, loader: Loader, counts: dict[Topic, int], earlier: RestoreBegun | None
) -> RestoreBegun:
    """From its first write until `_finish`, the bus cannot be served."""
    leftovers = [topics.named(name) for name in earlier.topic_names] if earlier else []
    await _require_unused(bus, loader, {it: n for it, n in counts.items() if it not in leftovers})
    names = dict.fromkeys(each.name for each in (*counts, *leftovers))
    begun = RestoreBegun(secrets.token_hex(8), tuple(names))
    await bus.create([topics.INSTALLATION], 1)
    await identity.write(bus, begun)
    await _require_first(bus, begun)
    await loader.delete(leftovers)
    for count in set(counts.values()):
        await loader.create([each for each in counts if counts[each] == count], count)
    return begun


async def _require_unused(bus: Bus, loader: Loader, counts: dict[Topic, int]) -> None:
    """Headrace's own topics may have been made beforehand, as for a new installation."""
    for topic, ends in (await loader.existing(counts)).items():
        if topic.name.startswith(LOCAL):
            name = topic.name.removeprefix(LOCAL)
            raise UsageError(
                f"The backup has the local topic {name}, and {bus.address} has a topic of that "
                f"name already. Leave the backup's out with --skip-topic {name}."
            )
        if any(ends):
            raise UsageError(
                f"The topic {topic.name} at {bus.address} has been written to, and a restore "
                "needs an empty bus. Delete the topic, or use another --namespace."
            )
        if len(ends) != counts[topic]:
            raise UsageError(
                f"The topic {topic.name} at {bus.address} exists with {len(ends)} partitions, and "
                f"the backup needs {counts[topic]}. Delete it, or use another --namespace."
            )


async def _load(
    loader: Loader,
    reader: BackupReader,
    manifest: Manifest,
    counts: dict[Topic, int],
    on_progress: OnProgress,
) -> None:
    made = {each.name for each in counts}
    spans = {
        Partition(each.topic, each.number): range(each.start, each.end)
        for each in manifest.partitions
        if each.topic in made
    }
    reached = dict.fromkeys(spans, 0)
    total = sum(span.stop for span in spans.values())
    rows = Counter[Partition]()

    def note(partition: Partition, offset: int) -> None:
        reached[partition] = offset
        on_progress("Restoring", sum(reached.values()), total)

    async def write(partition: Partition, records: list[Delivery], end: int) -> None:
        if partition.topic not in topics.CHANGELOGS:
            await loader.write(partition, records, end)
        elif records:  # state is found by its keys, and its offsets mean nothing
            first = rows[partition]
            rows[partition] += len(records)
            numbered = [each._replace(offset=at) for at, each in enumerate(records, first)]
            await loader.write(partition, numbered, rows[partition])
        note(partition, end)

    for partition, span in spans.items():
        while partition.topic not in topics.CHANGELOGS and reached[partition] < span.start:
            start = min(span.start, reached[partition] + _OFFSETS_SKIPPED_AT_ONCE)
            await loader.start_at(partition, start)
            note(partition, start)

    async def write_in_turn(partition: Partition, batches: list[list[Delivery]]) -> None:
        for batch in batches:
            await write(partition, batch, batch[-1].offset + 1)

    frames = reader.frames()
    for first in frames:
        waiting = _by_partition(chain([first], islice(frames, _FRAMES_AT_ONCE - 1)), spans)
        await wait_for_all(*(write_in_turn(it, waiting.pop(it)) for it in list(waiting)))
    await wait_for_all(*(write(partition, [], span.stop) for partition, span in spans.items()))


def _by_partition(
    frames: Iterable[list[Delivery]], spans: dict[Partition, range]
) -> dict[Partition, list[list[Delivery]]]:
    """A batch from each frame, without the records that are no part of the backup."""
    found = defaultdict[Partition, list[list[Delivery]]](list)
    for frame in frames:
        batches = defaultdict(list)
        for each in frame:
            if each.offset in spans.get(each.partition, ()):
                batches[each.partition].append(each)
        for partition, batch in batches.items():
            found[partition].append(batch)
    return found


async def _finish(bus: Bus, begun: RestoreBegun, partitions: int) -> None:
    """The identity is new, so that no cache or consumer group of the original is taken for its."""
    created = InstallationCreated(begun.id, STORAGE_FORMAT, partitions)
    offset = await identity.write(bus, created)
    await _require_first(bus, created)
    await bus.trim({identity.PARTITION: offset})  # an earlier version cannot read RestoreBegun


async def _require_first(bus: Bus, ours: InstallationCreated | RestoreBegun) -> None:
    if await identity.read(bus) != ours:
        raise Unreachable(f"Another process is making an installation at {bus.address} too.")
