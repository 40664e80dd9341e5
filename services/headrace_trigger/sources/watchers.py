"""Keeps one watcher running for each file trigger of the workflows that a partition owns."""

import asyncio
from collections.abc import Sequence

from headrace_events.messages.routing import FilesSettled, SettledFile
from headrace_events.processor.loop import Processor
from headrace_events.tasks import cancel_and_wait
from headrace_model.triggers import Files
from headrace_trigger.core.triggers import Triggers
from headrace_trigger.sources.folders import FolderWatcher

_FILES_PER_MESSAGE = 1000
_RETRY_SECONDS = 2


async def keep_watchers(processor: Processor) -> None:
    running: dict[tuple[str, Files], asyncio.Task[None]] = {}
    deployed = None
    try:
        while True:
            processor.has_committed.clear()
            core = processor.machine.core
            assert isinstance(core, Triggers)
            if core.deployed is not deployed:
                deployed = core.deployed
                wanted = {
                    (name, source)
                    for name, each in deployed.items()
                    for source in each.definition.trigger.sources
                    if isinstance(source, Files) and core.owns(name)
                }
                await cancel_and_wait(*(running.pop(key) for key in running.keys() - wanted))
                for key in wanted - running.keys():
                    running[key] = asyncio.create_task(_watch(processor, *key))
            await processor.has_committed.wait()
    finally:
        await cancel_and_wait(*running.values())


async def _watch(processor: Processor, workflow: str, source: Files) -> None:
    async def report(files: Sequence[SettledFile]) -> None:
        for start in range(0, len(files), _FILES_PER_MESSAGE):
            batch = tuple(files[start : start + _FILES_PER_MESSAGE])
            await processor.installation.publish(FilesSettled(workflow, str(source), batch))

    while True:
        try:
            await FolderWatcher(source, report).run()
        except Exception as error:
            processor.log.warning("watcher failed", workflow=workflow, error=str(error))
            await asyncio.sleep(_RETRY_SECONDS)
