"""Runs a stateful service: one processor for each partition assigned to this copy."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

import structlog
from structlog.typing import FilteringBoundLogger

from headrace_events import topics
from headrace_events.bus.checked_reader import read_checked
from headrace_events.bus.interface import Owner
from headrace_events.installation.installation import Installation
from headrace_events.installation.kept_history import WithKept
from headrace_events.messages.public import PARTITION_STOPPED, Alert
from headrace_events.processor.examination import Examination, Subject, examine, examine_with_care
from headrace_events.processor.health import LoopHealth, ServiceHealth
from headrace_events.processor.housekeeping import Housekeeping
from headrace_events.processor.loop import Processor
from headrace_events.processor.service import Service
from headrace_events.records import Partition
from headrace_events.system.aio import cancel_and_wait, run_together
from headrace_model.errors import NewerFormat, Unreachable
from headrace_model.names import derive_id

# Longer than a group heartbeat, so that a fenced copy learns its assignment before it tries again.
_RETRY_SECONDS = 1
_PAUSE_SECONDS = 30
_STOPPED_SECONDS = 2
_LAYOUT_SECONDS = 3
_LAST_REPORT_SECONDS = 0.5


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
    numbers = {each.number for each in installation.partitions(service.changelog)}

    def mark_restored(*more: int) -> None:
        restored.update(more)
        if restored >= running.keys():
            ready.set()

    async def process(number: int, log: FilteringBoundLogger) -> None:
        if service.writes_status:
            await installation.formats.register()
        changelog = Partition(service.changelog.name, number)
        subject = Subject(service.name, changelog, service.inputs, service.broadcast)
        while True:
            async with bus.own(changelog, installation.cache_folder()) as owner:
                found = await examine(installation, subject, owner.state)
                if not found.obstacles:
                    bus.drop_set_aside(changelog, installation.cache_folder())
                    await serve(found, owner, log)
                    continue
            await stay_stopped(subject, log)

    async def serve(found: Examination, owner: Owner, log: FilteringBoundLogger) -> None:
        """Returns when there are more partitions to read."""
        number, positions = found.subject.changelog.number, found.checkpoint.positions
        health.partitions[number].is_stopped = False
        for each in found.disagreements:
            log.warning("records lost", reason=each.describe(service.name))
        start = {partition: each.read_from for partition, each in positions.items()}
        marks = {partition: each.last_mark for partition, each in positions.items()}
        async with read_checked(bus, start, marks, service.name) as checked:
            internal = [each for each in start if each.topic in topics.INTERNAL]
            checked.read_early(internal, found.subject.changelog)
            catalog = installation.partitions(service.broadcast) if service.broadcast else []
            reader = WithKept(bus, checked, catalog) if catalog else checked
            processor = Processor(
                installation, service, number, owner, reader, found.checkpoint, log
            )
            housekeeping = Housekeeping(processor, reader)

            async def report_once_ready() -> None:
                await processor.is_ready.wait()
                mark_restored(number)
                await housekeeping.run()

            background = [service.background_task(processor)] if service.background_task else []
            if topics.ASSET_UPDATES in service.inputs:
                background.append(_until_grown(installation, found))
            try:
                with health.partitions[number].working(processor):
                    await run_together(processor.run(), report_once_ready(), *background)
            except asyncio.CancelledError:
                with suppress(TimeoutError, Unreachable):
                    await asyncio.wait_for(housekeeping.report(), _LAST_REPORT_SECONDS)
                raise

    async def stay_stopped(subject: Subject, log: FilteringBoundLogger) -> None:
        """Without owning the partition, so that `doctor` can."""
        number, found = subject.changelog.number, await examine_with_care(installation, subject)
        own = health.partitions[number]
        if found.obstacles and not own.is_stopped:
            own.is_stopped = True
            mark_restored(number)
            await _report_stop(installation, service, found, log)
        while found.obstacles:
            await asyncio.sleep(_STOPPED_SECONDS)
            found = await examine(installation, subject)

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
                        # Partitions that were added to the changelog hold nothing.
                        mine = await membership.changed() & numbers
                        await cancel_and_wait(*map(running.pop, running.keys() - mine))
                        running.update({number: start(number) for number in mine - running.keys()})
                        log.info("serving" if mine else "standing by", partitions=sorted(mine))
                        mark_restored()
            finally:
                await cancel_and_wait(*running.values())

    await _keep_running(follow_assignment, health.membership, log)


async def _until_grown(installation: Installation, found: Examination) -> None:
    known = found.checkpoint.positions.keys()
    while known >= set(found.subject.partitions(installation)):
        await asyncio.sleep(_LAYOUT_SECONDS)
        with suppress(Unreachable):
            await installation.refresh_layout()


async def _report_stop(
    installation: Installation, service: Service, found: Examination, log: FilteringBoundLogger
) -> None:
    now, reason = installation.now(), found.describe()
    log.error("stopped", reason=reason)
    alert = Alert(derive_id(reason, now), now, "", PARTITION_STOPPED, reason)
    service.log_message(log, alert)  # no commit carries it, so the metrics would not hear of it
    if service.on_stopped:
        await service.on_stopped(installation, alert, log)
    try:
        await installation.publish(alert)
    except Unreachable as error:
        log.warning("the alert was not published", error=str(error))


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
