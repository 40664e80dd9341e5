"""The supervisor's handle on one worker process."""

import asyncio
import os
import signal
import socket
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, cast

import psutil

from headrace_events.system.aio import finish_even_if_cancelled
from headrace_events.system.signals import signal_name
from headrace_runner import protocol
from headrace_runner.supervisor.fork_server import ForkServer

_PIPE_BYTES = 65536
_EXIT_SECONDS = 10  # for an idle worker's exit handlers


def ignore(_: object) -> None:
    pass


class Worker(asyncio.Protocol):
    def __init__(self, fork_server: ForkServer, control: socket.socket, output: int) -> None:
        self.bundle: str | None = None
        self.shared_by: str | None = None  # the file whose shared tasks it runs
        self.loaded: set[tuple[str, str]] = set()  # by workflow and node
        self.memory_limit: int | None = None  # of the task that it is running
        self.idle_since = time.monotonic()
        self.on_output: Callable[[bytes], None] = ignore
        self.on_frame: Callable[[Any], None] = ignore  # given None once the worker has gone
        self.fork_server = fork_server
        self._received = bytearray()
        self._gone = asyncio.Event()
        self._control = control
        self._output = output
        self._stopping: asyncio.Future[str] | None = None
        self._why_killed: str | None = None

    @classmethod
    async def spawn(cls, fork_server: ForkServer, after: "Worker | None" = None) -> "Worker":
        """With `after`, that worker is ended, and its reaper then forks this one."""
        channel, their_channel = socket.socketpair()
        control, their_control = socket.socketpair()
        output, their_output = os.pipe()
        try:
            with their_channel, their_control, open(their_output, "wb", 0) as their_stdout:
                theirs = [each.fileno() for each in (their_channel, their_control, their_stdout)]
                if after:
                    with suppress(ConnectionError):  # then this one's sockets simply close
                        socket.send_fds(after._control, [b"!"], theirs)  # noqa: SLF001
                else:
                    await fork_server.request_worker(theirs)
            worker, loop = cls(fork_server, control, output), asyncio.get_running_loop()
            await loop.create_connection(lambda: worker, sock=channel)
        except BaseException:  # such as a cancel. The worker ends once `control` is closed
            channel.close()
            control.close()
            os.close(output)
            raise
        os.set_blocking(output, False)
        loop.add_reader(output, worker._read_output)
        return worker

    @property
    def is_alive(self) -> bool:
        return not (self._gone.is_set() or self._why_killed)

    @property
    def reaper_id(self) -> int | None:
        """None until the reaper has written it, and once the worker is ending."""
        with suppress(OSError, IndexError):
            if self.is_alive and not self._stopping:
                return int(self._control.recv(32, socket.MSG_PEEK | socket.MSG_DONTWAIT).split()[0])
        return None

    def send(self, frame: protocol.ToWorker) -> None:
        if not self._channel.is_closing():
            self._channel.write(protocol.encode(frame))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._channel = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        received, header = self._received, protocol.HEADER
        received += data
        while len(received) >= header.size:
            if len(received) < (end := header.size + header.unpack_from(received)[0]):
                return
            frame = protocol.decode_from_worker(received[header.size : end])
            del received[:end]
            self.on_frame(frame)

    def connection_lost(self, exc: Exception | None) -> None:
        self._gone.set()
        self.on_frame(None)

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

    async def retire(self) -> None:
        """Stop an idle worker, after letting it run its exit handlers."""
        try:
            with suppress(OSError, RuntimeError):  # it is gone already, or out of time
                self._channel.write_eof()
                async with asyncio.timeout(_EXIT_SECONDS if self.bundle else 0):
                    await self._gone.wait()
        finally:
            await self.stop()

    async def kill(self, processes: Iterable[psutil.Process], why: str) -> None:
        """Kill these of its processes at once, and stop the rest. `stop` then says `why`."""
        if self.reaper_id:
            self._why_killed = why
            for process in processes:
                with suppress(psutil.Error):
                    process.kill()
            await self.stop()

    async def stop(self) -> str:
        """Return once the whole process tree is gone, saying how the worker ended."""
        self._stopping = self._stopping or asyncio.ensure_future(self._stop())
        return await finish_even_if_cancelled(self._stopping)

    async def _stop(self) -> str:
        loop, report = asyncio.get_running_loop(), b""
        with self._control, suppress(OSError):
            self._control.setblocking(False)
            with suppress(OSError):
                self._control.shutdown(socket.SHUT_WR)
            while more := await loop.sock_recv(self._control, 32):
                report += more
        # The reaper writes its own id as it starts, and the worker's exit code as it ends.
        numbers = [int(word) for word in report.split()]
        while len(numbers) == 1 and _kill_session(numbers[0]):  # the reaper was itself killed
            await asyncio.sleep(0.01)
        self.drain_output()
        loop.remove_reader(self._output)
        os.close(self._output)
        self._output = -1
        self._channel.abort()
        if self._why_killed:
            return self._why_killed
        if not numbers:
            return f"could not be started. {self.fork_server.recent_output()}".removesuffix(". ")
        code = numbers[1] if numbers[1:] else -signal.SIGKILL
        if code >= 0:
            return f"exited with status {code}"
        hint = ", most likely for lack of memory" if code == -signal.SIGKILL else ""
        return f"was killed by {signal_name(-code)}{hint}"


def _kill_session(session: int) -> bool:
    """Whether any of its processes was still alive."""
    found = False
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if os.getsid(process.pid) == session and process.status() != psutil.STATUS_ZOMBIE:
                process.kill()
                found = True
    return found
