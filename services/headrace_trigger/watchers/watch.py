"""Watching for complete files.

A watcher may repeat itself, and forgets everything when it stops: the core alone decides
which versions are new.
"""

from headrace_model.triggers import Files
from headrace_trigger.watchers.context import Link
from headrace_trigger.watchers.folder_watcher import FolderWatcher
from headrace_trigger.watchers.store_watcher import StoreWatcher


async def watch_files(source: Files, link: Link) -> None:
    watcher = StoreWatcher(source, link) if "://" in source.folder else FolderWatcher(source, link)
    await watcher.run()
