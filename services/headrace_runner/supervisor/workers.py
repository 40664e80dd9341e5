"""Worker processes, and the pool that keeps them warm for the code they have loaded."""

import asyncio
import os
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from headrace.environments.store import OWN_ENVIRONMENT, Environment
from headrace_runner import protocol

_IDLE_SECONDS = 300
_PIPE_BYTES = 65536


class WorkerDied(Exception):
    """The worker's line closed in the middle of an attempt."""


class Worker:
    def __init__(
        self,
        keeper: asyncio.subprocess.Process,
        channel: tuple[asyncio.StreamReader, asyncio.StreamWriter],
        lifeline: socket.socket,
        output: int,
    ) -> None:
        self.bundle: str | None = None
        self.idle_since = time.monotonic()
        self.on_output: Callable[[bytes], None] = lambda data: None
        self._keeper = keeper
        self._incoming, self._outgoing = channel
        self._lifeline = lifeline
        self._output = output
        self._stopping: asyncio.Future[str] | None = None
        os.set_blocking(output, False)
        asyncio.get_running_loop().add_reader(output, self._read_output)

    @classmethod
    async def spawn(cls, environment: Environment) -> "Worker":
        channel, their_channel = socket.socketpair()
        lifeline, their_lifeline = socket.socketpair()
        output, their_output = os.pipe()
        theirs = (their_channel.fileno(), their_lifeline.fileno())
        with their_channel, their_lifeline, open(their_output, "wb") as their_stdout:
            keeper = await asyncio.create_subprocess_exec(
                *(environment.python, "-u", "-P", "-m", "headrace_runner.worker"),
                *map(str, theirs),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=their_stdout,
                stderr=their_stdout,
                pass_fds=theirs,
                env=environment.variables(),
                start_new_session=True,  # Ctrl-C is for the runner, which then drains
            )
        return cls(keeper, await asyncio.open_connection(sock=channel), lifeline, output)

    @property
    def is_alive(self) -> bool:
        return not self._incoming.at_eof() and self._keeper.returncode is None

    def send(self, frame: protocol.Start | protocol.Reply) -> None:
        self._outgoing.write(protocol.encode(frame))

    async def receive(self) -> protocol.FromWorker:
        try:
            (size,) = protocol.HEADER.unpack(await self._incoming.readexactly(protocol.HEADER.size))
            frame: protocol.FromWorker = protocol.decode_from_worker(
                await self._incoming.readexactly(size)
            )
        except (asyncio.IncompleteReadError, ConnectionError):
            raise WorkerDied from None
        return frame

    def drain_output(self) -> None:
        """Whatever a task printed is in the pipe before its worker says that it has finished."""
        for _ in range(32):
            if self._output < 0 or not self._read_output():
                return

    def _read_output(self) -> bool:
        try:
            data = os.read(self._output, _PIPE_BYTES)
        except BlockingIOError:
            return False
        if data:
            self.on_output(data)
        else:
            asyncio.get_running_loop().remove_reader(self._output)
        return bool(data)

    async def stop(self) -> str:
        """Return once the whole process tree is gone, saying how the worker ended."""
        self._stopping = self._stopping or asyncio.ensure_future(self._stop())
        try:
            return await asyncio.shield(self._stopping)
        except asyncio.CancelledError:
            await self._stopping
            raise

    async def _stop(self) -> str:
        with self._lifeline:
            with suppress(OSError):
                self._lifeline.shutdown(socket.SHUT_WR)
            keeper_code = await self._keeper.wait()
            report = self._lifeline.recv(16)
        code = int(report or keeper_code)
        while not report and _kill_session(self._keeper.pid):  # the keeper was itself killed
            await asyncio.sleep(0.01)
        self.drain_output()
        asyncio.get_running_loop().remove_reader(self._output)
        os.close(self._output)
        self._output = -1
        self._outgoing.close()
        if code >= 0:
            return f"exited with status {code}"
        hint = ", most likely for lack of memory" if code == -signal.SIGKILL else ""
        return f"was killed by {signal.Signals(-code).name}{hint}"


def _kill_session(session: int) -> bool:
    """Whether any of its processes was still alive."""
    import psutil

    found = False
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if os.getsid(process.pid) == session and process.status() != psutil.STATUS_ZOMBIE:
                process.kill()
                found = True
    return found


class WorkerPool:
    """Starts with one unused worker, grows with demand, and shrinks to nothing when idle."""

    def __init__(self, slots: int) -> None:
        self._slots = slots
        self._idle: list[Worker] = []  # the longest idle first
        self._busy: set[Worker] = set()
        self._stopping: set[asyncio.Task[str]] = set()

    @property
    def bundles(self) -> set[str | None]:
        return {worker.bundle for worker in (*self._idle, *self._busy)}

    @property
    def size(self) -> int:
        return len(self._idle) + len(self._busy)

    async def warm_up(self) -> None:
        self._idle.insert(0, await Worker.spawn(OWN_ENVIRONMENT))

    async def take(self, bundle: str, environment: Environment, *, unused: bool) -> Worker:
        for dead in [worker for worker in self._idle if not worker.is_alive]:
            self._retire(dead)
        acceptable: set[str | None] = set() if unused else {bundle}
        if environment == OWN_ENVIRONMENT:
            acceptable.add(None)  # the one that was started ahead
        if suitable := [worker for worker in self._idle if worker.bundle in acceptable]:
            worker = max(reversed(suitable), key=lambda worker: worker.bundle is not None)
            self._idle.remove(worker)
        else:
            if self._idle and self.size >= self._slots:
                self._retire(self._idle[0])
            worker = await Worker.spawn(environment)
        worker.bundle = bundle
        self._busy.add(worker)
        return worker

    async def give_back(self, worker: Worker, *, reusable: bool) -> None:
        if reusable:
            worker.drain_output()
            worker.idle_since = time.monotonic()
            self._idle.append(worker)
        else:
            await worker.stop()
        worker.on_output = lambda data: None
        self._busy.discard(worker)

    def shrink(self) -> None:
        for worker in list(self._idle):
            if time.monotonic() - worker.idle_since > _IDLE_SECONDS:
                self._retire(worker)

    async def close(self) -> None:
        await asyncio.gather(*self._stopping, *(w.stop() for w in (*self._idle, *self._busy)))

    def _retire(self, worker: Worker) -> None:
        self._idle.remove(worker)
        stopping = asyncio.create_task(worker.stop())
        self._stopping.add(stopping)
        stopping.add_done_callback(self._stopping.discard)
