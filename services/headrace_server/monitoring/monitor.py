"""The responses to /healthz, /livez, /metrics and /queues/NAME, for any HTTP server."""

import asyncio
from collections.abc import Sequence
from http import HTTPStatus
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from headrace.history.local_copy import History
from headrace_events.bus.interface import Bus
from headrace_model import limits
from headrace_model.errors import NoInstallation, Unreachable
from headrace_server.monitoring.queues import Queues
from headrace_server.wiring import Listener, Services

if TYPE_CHECKING:
    from headrace_server.monitoring.metrics import Metrics

_CHECK_SECONDS = 3
# Start times are bounded, since another copy of the service may be the one to see the end. They
# are kept by the hash of their key, so that no message stays in memory.
MAX_START_TIMES = limits.MAP_ITEMS + 10_000


class Response(NamedTuple):
    status: HTTPStatus
    body: bytes
    content_type: str = "text/plain; charset=utf-8"


def unavailable(*reasons: str) -> Response:
    return Response(
        HTTPStatus.SERVICE_UNAVAILABLE, "".join(f"{each}\n" for each in reasons).encode()
    )


_OK = Response(HTTPStatus.OK, b"ok\n")
_NOT_FOUND = Response(HTTPStatus.NOT_FOUND, b"not found\n")


class Monitor:
    def __init__(
        self, names: Sequence[str], metrics: "Metrics | None", listeners: Sequence[Listener]
    ) -> None:
        self.listeners = [*listeners, metrics.count] if metrics else listeners
        self._metrics = metrics
        self._has_dispatcher = "dispatcher" in names
        self._services: Services | None = None
        self._history: History | None = None
        self._queues: Queues | None = None
        self._is_ready = False
        self._reaches_bus = True

    async def attach(self, services: Services, history: History | None = None) -> None:
        """Returns once they are ready. Only a process that keeps history exports backlogs."""
        self._history = history
        self._services, self._queues = services, Queues(services)
        await services.ready()
        self._is_ready = True

    async def watch_bus(self, bus: Bus) -> None:
        """Tracks whether the bus can be reached, and raises if it is removed or replaced."""
        original = None
        while True:
            try:
                current = await bus.identity()
            except Unreachable:
                self._reaches_bus = False
            else:
                if current is None or current != (original := original or current):
                    raise NoInstallation(
                        f"The bus at {bus.address} was removed or replaced, so nothing sent to it "
                        "would reach these services. Start them again."
                    )
                self._reaches_bus = True
            await asyncio.sleep(_CHECK_SECONDS)

    def problems(self) -> list[str]:
        """In fixed words: an error's own text is for the log, not for whoever can connect."""
        found = [] if self._is_ready else ["starting"]
        if not self._reaches_bus:
            found.append("the bus cannot be reached")
        if self._services and self._services.runner and self._services.runner.is_cut_off:
            found.append("the runner cannot write to the bus")
        for name, health in self._services.health.items() if self._services else ():
            found += [f"{name} {problem}" for problem in health.problems()]
        return found

    async def respond(self, path: str) -> Response:
        """Call it on the services' event loop: that it runs at all is what /livez shows."""
        match path.split("/")[1:]:
            case ["livez"]:
                return _OK
            case ["healthz"]:
                return unavailable(*problems) if (problems := self.problems()) else _OK
            case ["metrics"] if self._metrics:
                page = await self._metrics.page(
                    self._services,
                    self._history,
                    is_healthy=not self.problems(),
                    reaches_bus=self._reaches_bus,
                )
                return Response(HTTPStatus.OK, page, self._metrics.content_type)
            case ["queues", name] if name and self._has_dispatcher:
                return await self._queue(name)
        return _NOT_FOUND

    async def _queue(self, name: str) -> Response:
        # Never a guess of zero, which would have a scaler take runners away.
        if self._queues and self._reaches_bus and (load := await self._queues.load(name)):
            return Response(HTTPStatus.OK, msgspec.json.encode(load), "application/json")
        return unavailable("no dispatcher answers")
