"""Takes a backup."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from headrace_events import topics
from headrace_events.backups import file
from headrace_events.backups.file import Manifest, StoredPartition
from headrace_events.backups.summary import Backup, OnProgress
from headrace_events.installation.identity import STORAGE_FORMAT
from headrace_events.installation.installation import Installation
from headrace_events.records import Delivery
from headrace_events.topics import Retention

# A restored installation gets an identity of its own, and nobody waits there for an old reply.
COPIED = tuple(
    each
    for each in topics.ALL
    if each is not topics.INSTALLATION and each.retention is not Retention.BRIEFLY
)


async def back_up(
    installation: Installation, path: Path, on_progress: OnProgress, *, overwrite: bool
) -> Backup:
    with file.writing(path, overwrite=overwrite) as writer:

        async def take(records: Sequence[Delivery], done: int, total: int) -> None:
            writer.add(records)
            on_progress("Copying", done, total)
            await asyncio.sleep(0)  # so that it can be cancelled

        await installation.bus.check_storage(quickly=False)
        cut = await installation.bus.snapshot(COPIED, take)
        partitions = [StoredPartition(*it, cut.starts[it], end) for it, end in cut.ends.items()]
        writer.finish(Manifest(cut.time, STORAGE_FORMAT, installation.partition_count, partitions))
    return Backup(str(path), cut.time, path.stat().st_size, installation.partition_count)
