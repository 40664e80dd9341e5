"""Keeps one watcher running for each file, table or plug-in trigger that a partition owns."""

import asyncio
from contextlib import suppress
from datetime import datetime

from headrace_events.processor.loop import Processor
from headrace_events.system.aio import cancel_and_wait
from headrace_model.errors import HeadraceError, Unreachable
from headrace_model.triggers import Files, Plugin, Table
from headrace_trigger.core.triggers import Triggers
from headrace_trigger.watchers.context import Link
from headrace_trigger.watchers.polled import watch_plugin
from headrace_trigger.watchers.tables import watch_table
from headrace_trigger.watchers.watch import watch_files

_Watched = Files | Table | Plugin

_RETRY_SECONDS = 1
_LONGEST_RETRY_SECONDS = 30
_FIRST_LOOK_SECONDS = 5
_LONGEST_ERROR = 1000


async def keep_watchers(processor: Processor) -> None:
    running: dict[tuple[str, _Watched, datetime], asyncio.Task[None]] = {}
    deployed = None
    await processor.has_caught_up.wait()
    try:
        while True:
            processor.has_committed.clear()
            core = processor.machine.core
            assert isinstance(core, Triggers)
            if core.deployed is not deployed:
                deployed = core.deployed
                wanted = {
                    (name, source, since): Link(processor, name, str(source), since)
                    for name, each in deployed.items()
                    for source in each.definition.trigger.sources
                    if isinstance(source, _Watched) and core.owns(name)
                    for since in [each.since[str(source)].time]
                }
                await cancel_and_wait(*(running.pop(key) for key in running.keys() - wanted))
                for key in wanted.keys() - running.keys():
                    running[key] = asyncio.create_task(_watch(key[1], wanted[key]))
                if not processor.is_ready.is_set():
                    await _first_looks(list(wanted.values()))
                    processor.is_ready.set()
            await processor.has_committed.wait()
    finally:
        await cancel_and_wait(*running.values())


async def _first_looks(links: list[Link]) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(_FIRST_LOOK_SECONDS):
            for link in links:
                await link.has_looked.wait()


async def _watch(source: _Watched, link: Link) -> None:
    """A watcher that fails is started afresh. Its reports can be repeated at no harm."""
    loop = asyncio.get_running_loop()
    pause = 0
    while True:
        began = loop.time()
        try:
            if isinstance(source, Files):
                await watch_files(source, link)
            elif isinstance(source, Plugin):
                await watch_plugin(source, link)
            else:
                await watch_table(source, link)
        except Unreachable:
            pass  # the bus, not the source
        except Exception as error:
            with suppress(Unreachable):
                await link.looked(_describe(error, link))
        fails_again = loop.time() - began < _LONGEST_RETRY_SECONDS
        pause = min(max(2 * pause * fails_again, _RETRY_SECONDS), _LONGEST_RETRY_SECONDS)
        await asyncio.sleep(pause)


def _describe(error: Exception, link: Link) -> str:
    text = str(error) if isinstance(error, HeadraceError) else f"{type(error).__name__}: {error}"
    with suppress(HeadraceError):
        text = link.secrets.masker().mask(text)
    return text.encode(errors="replace").decode()[:_LONGEST_ERROR]
