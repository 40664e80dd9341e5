"""Takes a backup."""

import asyncio
from collections.abc import AsyncIterable, Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from headrace_events import topics
from headrace_events.backups import file
from headrace_events.backups.file import BackupEncoder, BackupReader, Manifest, StoredPartition
from headrace_events.backups.summary import Backup, OnProgress
from headrace_events.installation.identity import STORAGE_FORMAT
from headrace_events.installation.installation import Installation
from headrace_events.records import Delivery
from headrace_model.errors import BadValue, Unreachable

Write = Callable[[bytes], Awaitable[None]]

# A restored installation gets an identity of its own, and nobody waits there for an old reply.
COPIED = tuple(
    each for each in topics.ALL if each is not topics.INSTALLATION and not each.retention.expires
)


async def copy(installation: Installation, write: Write, on_progress: OnProgress) -> Backup:
    """Gives the file to `write`, a piece at a time. The result has no name for it."""
    encoder, size = BackupEncoder(), 0

    async def pass_on(piece: bytes) -> None:
        nonlocal size
        size += len(piece)
        if piece:
            await write(piece)

    async def take(records: Sequence[Delivery], done: int, total: int) -> None:
        await pass_on(await asyncio.to_thread(encoder.add, records))  # services may share the loop
        on_progress("Copying", done, total)

    await installation.bus.check_storage(quickly=False)
    cut, count = await installation.bus.snapshot(COPIED, take), installation.partition_count
    partitions = [StoredPartition(*it, cut.starts[it], end) for it, end in cut.ends.items()]
    await pass_on(encoder.finish(Manifest(cut.time, STORAGE_FORMAT, count, partitions)))
    return Backup("", cut.time, size, count)


async def back_up(
    installation: Installation, path: Path, on_progress: OnProgress, *, overwrite: bool
) -> Backup:
    with file.writing(path, overwrite=overwrite) as target:

        async def write(piece: bytes) -> None:
            target.write(piece)

        return replace(await copy(installation, write, on_progress), file=str(path))


async def receive(
    pieces: AsyncIterable[bytes], path: Path, on_progress: OnProgress, *, overwrite: bool
) -> Backup:
    """Stores what `copy` gives in another process, if it arrives whole."""
    with file.writing(path, overwrite=overwrite) as target:
        last = b""
        try:
            async for piece in pieces:
                target.write(piece)
                last = (last + piece)[-file.NOTE_BYTES :]
                on_progress("Receiving", target.tell(), 0)
            on_progress("Receiving", target.tell(), target.tell())
            target.seek(0)
            reader = BackupReader(target)
            manifest = await asyncio.to_thread(reader.check, partial(on_progress, "Checking"))
        except (Unreachable, BadValue) as error:
            if not last:
                raise
            cause = file.failure_in(last) or "It did not arrive whole. Try again."
            raise Unreachable(f"The backup failed, and {path} was not written. {cause}") from error
    return Backup(str(path), manifest.time, reader.size, manifest.partition_count)
