"""Starts and stops a set of services in this process."""

import asyncio
import signal
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from datetime import timedelta
from typing import Any

import structlog
from structlog.typing import FilteringBoundLogger

from headrace_dispatcher.service import dispatcher_service
from headrace_events.installation.installation import Installation
from headrace_events.messages.base import Message
from headrace_events.processor.health import ServiceHealth
from headrace_events.processor.partitions import run_service
from headrace_events.processor.service import Service
from headrace_events.system.aio import cancel_and_wait, run_together
from headrace_notifier.service import notifier_service
from headrace_planner.service import PLANNER
from headrace_runner.supervisor.runner import Runner
from headrace_trigger.service import trigger_service

_STATEFUL: dict[str, Callable[[Installation], Service]] = {
    "trigger": trigger_service,
    "planner": lambda installation: PLANNER,
    "dispatcher": dispatcher_service,
    "notifier": notifier_service,
}
ALL_SERVICES = (*_STATEFUL, "runner")
# Trying a workflow out must page nobody.
RUN_ONCE_SERVICES = tuple(name for name in ALL_SERVICES if name != "notifier")
_SHUTDOWN_SECONDS = 5

# Called with each message that a service has committed.
Listener = Callable[[Message], None]


def _with_listeners(service: Service, listeners: Sequence[Listener]) -> Service:
    def log_message(log: FilteringBoundLogger, message: Message) -> None:
        service.log_message(log, message)
        for listener in listeners:
            listener(message)

    return replace(service, log_message=log_message) if listeners else service


class Services:
    """They share a process and a connection, and still talk only through topics."""

    def __init__(
        self,
        installation: Installation,
        names: Collection[str],
        listeners: Sequence[Listener],
        idle_limit: timedelta | None,
    ) -> None:
        self.installation = installation
        self.health = {name: ServiceHealth() for name in names if name in _STATEFUL}
        self.runner = Runner(installation, idle_limit=idle_limit) if "runner" in names else None
        self._ready = {name: asyncio.Event() for name in names}
        self._tasks = {
            name: asyncio.create_task(
                self.runner.run(ready)
                if self.runner and name == "runner"
                else run_service(
                    installation,
                    _with_listeners(_STATEFUL[name](installation), listeners),
                    ready,
                    self.health[name],
                )
            )
            for name, ready in self._ready.items()
        }

    @classmethod
    @asynccontextmanager
    async def running(
        cls,
        installation: Installation,
        names: Collection[str] = ALL_SERVICES,
        listeners: Sequence[Listener] = (),
        idle_limit: timedelta | None = None,
    ) -> AsyncIterator["Services"]:
        services = cls(installation, names, listeners, idle_limit)
        try:
            yield services
        finally:
            if services.runner:
                services.runner.abort()
                await asyncio.wait([services._tasks["runner"]], timeout=_SHUTDOWN_SECONDS)
            await cancel_and_wait(*services._tasks.values())

    async def ready(self) -> None:
        for ready in self._ready.values():
            await ready.wait()

    async def run_beside(self, *work: Coroutine[Any, Any, object]) -> None:
        """Run `work` until one part of it returns, or a service stops."""

        async def stopped() -> None:
            done, _ = await asyncio.wait(self._tasks.values(), return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()

        await run_together(*([stopped()] if self._tasks else []), *work)

    async def until_signalled(self, signals: asyncio.Queue[int]) -> None:
        """The first signal drains the runner, which then stops; a second does not wait for it."""
        await signals.get()
        if self.runner:
            self.runner.drain()
            if busy := self.runner.attempt_count:
                structlog.get_logger().info("draining; signal again to kill", running=busy)
                await signals.get()


@contextmanager
def stop_signals() -> Iterator[asyncio.Queue[int]]:
    loop, signals = asyncio.get_running_loop(), asyncio.Queue[int]()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, signals.put_nowait, number)
    try:
        yield signals
    finally:
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.remove_signal_handler(number)
