"""Keeps workers warm for the code that they have loaded, and a few unused ones as spares."""

import asyncio
import time
from contextlib import suppress

from headrace.environments.store import OWN_ENVIRONMENT, Environment
from headrace_events.system.aio import cancel_and_wait
from headrace_runner.supervisor.fork_server import ForkServer
from headrace_runner.supervisor.memory_watch import MemoryWatch
from headrace_runner.supervisor.worker_process import Worker, ignore

_IDLE_SECONDS = 300
_WORKERS_WITH_SPARES = 8  # spares are added until there are this many
_SECONDS_BEFORE_SPARES = 0.5


class WorkerPool:
    """Starts with one unused worker, grows with demand, and shrinks to nothing when idle."""

    def __init__(self, slots: int) -> None:
        self.presence: int | None = None  # the descriptor of the runner's folder
        self._slots = slots
        self._idle: list[Worker] = []  # unused ones first, then the longest idle
        self._busy: set[Worker] = set()
        self._stopping: set[asyncio.Task[None]] = set()
        self._fork_servers: dict[tuple[Environment, str | None], ForkServer] = {}
        self._adding_spares: asyncio.Task[None] | None = None
        self._memory = MemoryWatch(self._idle, self._busy)

    @property
    def bundles(self) -> set[str | None]:
        return {worker.bundle for worker in (*self._idle, *self._busy)}

    @property
    def size(self) -> int:
        return len(self._idle) + len(self._busy)

    async def warm_up(self) -> None:
        self._idle.insert(0, await self._spawn(OWN_ENVIRONMENT, None))

    async def take(
        self,
        bundle: str,
        environment: Environment,
        preload: str | None = None,
        *,
        unused: bool,
        shared_by: str | None = None,
        memory_limit: int | None = None,
    ) -> Worker:
        worker = None if unused else self._take_idle(bundle, environment, preload, shared_by)
        worker = worker or self._take_idle(None, environment, preload, None)
        if worker is None:
            if self._idle and self.size >= self._slots:
                self._retire(self._idle[0])
            worker = await self._spawn(environment, preload)
        worker.bundle, worker.shared_by = bundle, shared_by
        worker.memory_limit = memory_limit
        self._busy.add(worker)
        self._memory.on_taken(worker)
        return worker

    def _take_idle(
        self,
        bundle: str | None,
        environment: Environment,
        preload: str | None,
        shared_by: str | None,
    ) -> Worker | None:
        for worker in self._idle[::-1]:
            origin = worker.fork_server
            is_alike = (worker.bundle, worker.shared_by, origin.preload) == (
                bundle,
                shared_by,
                preload,
            )
            if is_alike and (bundle or origin.environment == environment):
                if worker.is_alive and (bundle or origin.is_usable):
                    self._idle.remove(worker)
                    return worker
                self._retire(worker)
        return None

    async def give_back(self, worker: Worker, *, reusable: bool) -> None:
        try:
            if reusable:
                worker.drain_output()
                worker.idle_since = time.monotonic()
                self._idle.append(worker)
            else:
                await worker.stop()  # even if cancelled, it ends only once the worker has
        finally:
            worker.on_output = worker.on_frame = ignore
            self._busy.discard(worker)
        if self._has_room_for_spares and not self._adding_spares:
            self._adding_spares = asyncio.create_task(self._add_spares(worker.fork_server))

    async def replace(self, worker: Worker) -> None:
        """Stop a worker, and have an unused one ready for the next task that needs it."""
        successor, worker.memory_limit = None, None  # its reaper goes on to another's processes
        try:
            with suppress(OSError):  # the next task will fail with the same error
                successor = await Worker.spawn(worker.fork_server, after=worker)
        finally:
            try:
                await self.give_back(worker, reusable=False)
            finally:
                if successor:
                    self._idle.insert(0, successor)

    @property
    def _has_room_for_spares(self) -> bool:
        return not self._busy and self.size < min(self._slots, _WORKERS_WITH_SPARES)

    async def _add_spares(self, like: ForkServer) -> None:
        """A runner that has had work is likely to get more, so it forks spares while it is idle."""
        try:
            await asyncio.sleep(_SECONDS_BEFORE_SPARES)
            with suppress(OSError):  # the next task will fail with the same error
                while self._has_room_for_spares and like.environment == OWN_ENVIRONMENT:
                    self._idle.insert(0, await self._spawn(like.environment, like.preload))
        finally:
            self._adding_spares = None

    def shrink(self) -> None:
        for worker in list(self._idle):
            if time.monotonic() - worker.idle_since > _IDLE_SECONDS or not worker.is_alive:
                self._retire(worker)
        in_use = {worker.fork_server for worker in (*self._idle, *self._busy)}
        for key, fork_server in list(self._fork_servers.items()):
            if fork_server not in in_use and time.monotonic() - fork_server.used_at > _IDLE_SECONDS:
                self._fork_servers.pop(key).close()

    async def close(self) -> None:
        self._memory.close()
        if self._adding_spares:
            await cancel_and_wait(self._adding_spares)
        for worker in list(self._idle):
            self._retire(worker)
        await asyncio.gather(*self._stopping, *(worker.stop() for worker in self._busy))
        for fork_server in self._fork_servers.values():
            fork_server.close()

    async def _spawn(self, environment: Environment, preload: str | None) -> Worker:
        key = environment, preload
        if key in self._fork_servers and not self._fork_servers[key].is_usable:
            self._fork_servers.pop(key).close()
        if key not in self._fork_servers:
            self._fork_servers[key] = ForkServer(environment, preload, self.presence)
        return await Worker.spawn(self._fork_servers[key])

    def _retire(self, worker: Worker) -> None:
        self._idle.remove(worker)
        stopping = asyncio.create_task(worker.retire())
        self._stopping.add(stopping)
        stopping.add_done_callback(self._stopping.discard)
