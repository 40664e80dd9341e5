"""Runs a stateful service: one processor for each partition in this copy's share."""

import asyncio
from collections.abc import Awaitable, Callable

import structlog
from structlog.typing import FilteringBoundLogger

from headrace_events.installation.installation import Installation
from headrace_events.processor.health import LoopHealth, ServiceHealth
from headrace_events.processor.loop import Processor, start_positions
from headrace_events.processor.service import Service
from headrace_events.records import Partition
from headrace_events.system.aio import cancel_and_wait, run_together
from headrace_model.errors import NewerFormat, Unreachable

# Longer than a group heartbeat, so that a fenced copy learns its share before it tries again.
_RETRY_SECONDS = 1
_PAUSE_SECONDS = 30


async def host(
    installation: Installation,
    service: Service,
    ready: asyncio.Event,
    share: ServiceHealth | None = None,
) -> None:
    """Runs until cancelled. `ready` is set once the first share is restored."""
    share = share or ServiceHealth()
    log = structlog.get_logger().bind(service=service.name)
    await _keep_running(
        lambda: _follow_share(installation, service, ready, share, log), share.membership, log
    )


async def _follow_share(
    installation: Installation,
    service: Service,
    ready: asyncio.Event,
    share: ServiceHealth,
    log: FilteringBoundLogger,
) -> None:
    running: dict[int, asyncio.Task[None]] = {}
    restored: set[int] = set()

    def note_restored(*numbers: int) -> None:
        restored.update(numbers)
        if restored >= running.keys():
            ready.set()

    def start(number: int) -> asyncio.Task[None]:
        own = log.bind(partition=number)
        duty = share.partitions[number] = LoopHealth()
        task = asyncio.create_task(
            _keep_running(
                lambda: _process(installation, service, number, duty, note_restored, own), duty, own
            )
        )
        task.add_done_callback(lambda _: share.partitions.pop(number))
        return task

    async with installation.bus.join(service.changelog) as membership:
        try:
            with share.membership.working():
                while True:
                    mine = await membership.changed()
                    await cancel_and_wait(*map(running.pop, running.keys() - mine))
                    running |= {number: start(number) for number in mine - running.keys()}
                    log.info("serving" if mine else "standing by", partitions=sorted(mine))
                    note_restored()
        finally:
            await cancel_and_wait(*running.values())


async def _process(
    installation: Installation,
    service: Service,
    number: int,
    duty: LoopHealth,
    on_restored: Callable[[int], None],
    log: FilteringBoundLogger,
) -> None:
    bus = installation.bus
    async with (
        bus.own(Partition(service.changelog.name, number), installation.cache_folder()) as owner,
        bus.read(start_positions(service, number, owner), group=service.name) as reader,
    ):
        processor = Processor(installation, service, number, owner, reader, log)

        async def report_once_ready() -> None:
            await processor.is_ready.wait()
            on_restored(number)
            await processor.report_and_trim()

        companions = [service.background_task(processor)] if service.background_task else []
        with duty.working(processor):
            await run_together(processor.run(), report_once_ready(), *companions)


async def _keep_running(
    work: Callable[[], Awaitable[None]], duty: LoopHealth, log: FilteringBoundLogger
) -> None:
    """Whatever went wrong, memory is dropped and the next try starts from what is committed."""
    while True:
        try:
            await work()
        except Unreachable as error:
            duty.note_failure(error)
            log.warning("restarting from the bus", error=str(error))
        except NewerFormat as error:
            duty.note_failure(error)
            log.error("paused", error=str(error))
            await asyncio.sleep(_PAUSE_SECONDS)
        except Exception as error:
            duty.note_failure(error)
            log.exception("restarting from the bus")
        await asyncio.sleep(_RETRY_SECONDS)
