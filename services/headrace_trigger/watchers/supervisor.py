"""Keeps one watcher running for each folder, topic and polled source of a partition."""

import asyncio
from contextlib import suppress
from datetime import datetime

from headrace_events.processor.loop import Processor
from headrace_events.system.aio import cancel_and_wait
from headrace_model.errors import Unreachable
from headrace_model.triggers import Files, Polled, Topic
from headrace_trigger.core.triggers import Triggers
from headrace_trigger.watchers.batches import describe_error
from headrace_trigger.watchers.context import WatchContext
from headrace_trigger.watchers.files import watch_files
from headrace_trigger.watchers.polling import watch_polled
from headrace_trigger.watchers.topics import watch_topic

_Watched = Files | Polled | Topic

_RETRY_SECONDS = 1
_LONGEST_RETRY_SECONDS = 30
_FIRST_CHECK_SECONDS = 5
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
                    (name, source, since): WatchContext(processor, name, str(source), since)
                    for name, each in deployed.items()
                    for source in each.definition.trigger.sources
                    if isinstance(source, _Watched) and core.owns(name)
                    for since in [each.since[str(source)].time]
                }
                await cancel_and_wait(*(running.pop(key) for key in running.keys() - wanted))
                for key in wanted.keys() - running.keys():
                    running[key] = asyncio.create_task(_watch(key[1], wanted[key]))
                if not processor.is_ready.is_set():
                    await _wait_for_first_checks(list(wanted.values()))
                    processor.is_ready.set()
            await processor.has_committed.wait()
    finally:
        await cancel_and_wait(*running.values())


async def _wait_for_first_checks(contexts: list[WatchContext]) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(_FIRST_CHECK_SECONDS):
            for context in contexts:
                await context.has_checked.wait()


async def _watch(source: _Watched, context: WatchContext) -> None:
    """A watcher that fails is started afresh. It is safe to repeat its reports."""
    loop = asyncio.get_running_loop()
    delay = 0
    while True:
        began = loop.time()
        try:
            if isinstance(source, Files):
                await watch_files(source, context)
            elif isinstance(source, Topic):
                await watch_topic(source, context)
            else:
                await watch_polled(source, context)
        except Unreachable:
            pass  # the bus, not the source
        except Exception as error:
            with suppress(Unreachable):
                await context.report_health(_describe(error, context))
        fails_again = loop.time() - began < _LONGEST_RETRY_SECONDS
        delay = min(max(2 * delay * fails_again, _RETRY_SECONDS), _LONGEST_RETRY_SECONDS)
        await asyncio.sleep(delay)


def _describe(error: Exception, context: WatchContext) -> str:
    return context.secrets.mask_message(describe_error(error))[:_LONGEST_ERROR]
