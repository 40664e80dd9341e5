"""Backs up, restores and compares buses, with no service running."""

from headrace_events import topics
from headrace_events.backups import restoring, taking
from headrace_events.installation.installation import connect
from headrace_events.positions import mark_of


def ignore(*progress):
    pass


async def back_up(settings, path, on_progress=ignore, overwrite=False):
    async with connect(settings) as installation:
        return await taking.back_up(installation, path, on_progress, overwrite=overwrite)


async def restore(settings, path, on_progress=ignore, skip_topics=()):
    return await restoring.restore(settings, path, on_progress, skip_topics)


async def contents(settings):
    """By partition: its end and its records, or its state. Read as services do, not as backups."""
    found = {}
    async with connect(settings) as installation:
        bus = installation.bus
        partitions = [it for topic in taking.COPIED for it in installation.partitions(topic)]
        ends = await bus.ends([it for it in partitions if it.topic not in topics.CHANGELOGS])
        async with bus.read(dict.fromkeys(ends, 0)) as reader:
            records = [each async for batch in reader.until(ends) for each in batch]
        for partition, end in ends.items():
            own = (each for each in records if each.partition == partition)
            found[partition] = end, [(mark_of(it), it.key, it.value, [*it.headers]) for it in own]
        for changelog in set(partitions) - ends.keys():
            async with bus.own(changelog, installation.cache_folder()) as owner:
                found[changelog] = dict(owner.state.scan(""))
    return found
