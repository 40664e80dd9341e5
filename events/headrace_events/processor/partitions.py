"""Runs a stateful service: one processor for each partition assigned to this copy."""

import asyncio
from collections.abc import Awaitable, Callable

import structlog
from structlog.typing import FilteringBoundLogger

from headrace_events.installation.installation import Installation
from headrace_events.processor.health import LoopHealth, ServiceHealth
from headrace_events.processor.loop import Processor, Service, start_positions
from headrace_events.records import Partition
from headrace_events.system.aio import cancel_and_wait, run_together
from headrace_model.errors import NewerFormat, Unreachable

# Longer than a group heartbeat, so that a fenced copy learns its assignment before it tries again.
_RETRY_SECONDS = 1
_PAUSE_SECONDS = 30


async def run_service(
    installation: Installation,
    service: Service,
    ready: asyncio.Event,
    health: ServiceHealth | None = None,
) -> None:
    """Runs until cancelled. `ready` is set once the first assigned partitions are restored."""
    health = health or ServiceHealth()
    bus, log = installation.bus, structlog.get_logger().bind(service=service.name)
    running: dict[int, asyncio.Task[None]] = {}
    restored: set[int] = set()

    def mark_restored(*numbers: int) -> None:
        restored.update(numbers)
        if restored >= running.keys():
            ready.set()

    async def process(number: int, log: FilteringBoundLogger) -> None:
        if service.writes_status:
            await installation.formats.register()
        changelog = Partition(service.changelog.name, number)
        async with (
            bus.own(changelog, installation.cache_folder()) as owner,
            bus.read(start_positions(service, number, owner), group=service.name) as reader,
        ):
            processor = Processor(installation, service, number, owner, reader, log)

            async def report_once_ready() -> None:
                await processor.is_ready.wait()
                mark_restored(number)
                await processor.report_and_trim()

            background = [service.background_task(processor)] if service.background_task else []
            with health.partitions[number].working(processor):
                await run_together(processor.run(), report_once_ready(), *background)

    def start(number: int) -> asyncio.Task[None]:
        own_log = log.bind(partition=number)
        own = health.partitions[number] = LoopHealth()
        task = asyncio.create_task(_keep_running(lambda: process(number, own_log), own, own_log))
        task.add_done_callback(lambda _: health.partitions.pop(number))
        return task

    async def follow_assignment() -> None:
        running.clear()
        restored.clear()
        async with bus.join(service.changelog) as membership:
            try:
                with health.membership.working():
                    while True:
                        mine = await membership.changed()
                        await cancel_and_wait(*map(running.pop, running.keys() - mine))
                        running.update({number: start(number) for number in mine - running.keys()})
                        log.info("serving" if mine else "standing by", partitions=sorted(mine))
                        mark_restored()
            finally:
                await cancel_and_wait(*running.values())

    await _keep_running(follow_assignment, health.membership, log)


async def _keep_running(
    work: Callable[[], Awaitable[None]], loop_health: LoopHealth, log: FilteringBoundLogger
) -> None:
    """Whatever went wrong, memory is dropped and the next try starts from what is committed."""
    while True:
        try:
            await work()
        except Exception as error:
            loop_health.record_failure(error)
            if isinstance(error, Unreachable):
                log.warning("restarting from the bus", error=str(error))
            elif isinstance(error, NewerFormat):
                log.error("paused", error=str(error))
                await asyncio.sleep(_PAUSE_SECONDS)
            else:
                log.exception("restarting from the bus")
        await asyncio.sleep(_RETRY_SECONDS)
