"""The load on each queue, from the dispatcher in this process or else from the active one."""

import asyncio
import math

import msgspec

from headrace.client.audit import request_fields
from headrace.client.bus.rpc import ask
from headrace_dispatcher.core.dispatcher import Dispatcher
from headrace_events.messages.operations import AskDispatcher
from headrace_events.messages.replies import DispatchState, QueueLoad
from headrace_events.system.aio import monotonic
from headrace_model.errors import HeadraceError
from headrace_server.wiring import Services

NO_LOAD = QueueLoad(waiting=0, running=0, demand=0)
_REPLY_SECONDS = 2.5  # KEDA waits for 3
_FRESH_SECONDS = 1


def active_dispatcher(services: Services) -> Dispatcher | None:
    health = services.health.get("dispatcher")
    loop = health.partitions.get(0) if health else None
    core = loop.processor.machine.core if loop and loop.processor else None
    return core if isinstance(core, Dispatcher) else None


class Queues:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._asking = asyncio.Lock()
        self._loads: dict[str, QueueLoad] | None = None
        self._asked_at = -math.inf

    async def load(self, queue: str) -> QueueLoad | None:
        """None if no dispatcher answers."""
        dispatcher = active_dispatcher(self._services)
        loads = dispatcher.queues() if dispatcher else await self._ask_dispatcher()
        return None if loads is None else loads.get(queue, NO_LOAD)

    async def _ask_dispatcher(self) -> dict[str, QueueLoad] | None:
        """Each request is a record on the bus, so concurrent callers share one."""
        async with self._asking:
            if monotonic() - self._asked_at > _FRESH_SECONDS:
                try:
                    async with asyncio.timeout(_REPLY_SECONDS):
                        reply = await ask(
                            self._services.installation, AskDispatcher(*request_fields())
                        )
                    self._loads = msgspec.convert(reply, DispatchState).load
                except (TimeoutError, HeadraceError):
                    self._loads = None
                self._asked_at = monotonic()
            return self._loads
