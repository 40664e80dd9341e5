"""Watching for complete files."""

from collections.abc import Sequence

from headrace_events.messages.routing import FilesSettled, SettledFile
from headrace_model.triggers import Files
from headrace_trigger.sources.files.folders import FolderWatcher
from headrace_trigger.sources.link import Link

_FILES_PER_MESSAGE = 1000


async def watch_files(source: Files, link: Link) -> None:
    async def report(files: Sequence[SettledFile]) -> None:
        for start in range(0, len(files), _FILES_PER_MESSAGE):
            batch = tuple(files[start : start + _FILES_PER_MESSAGE])
            await link.publish(FilesSettled(link.workflow, link.source, batch))

    await link.looked()
    await FolderWatcher(source, report).run()
