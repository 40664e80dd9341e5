"""The supervisor's handle on a process that forks workers for one Python environment."""

import asyncio
import os
import site
import socket
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress

from headrace.environments.store import Environment


def _state_of_packages() -> list[int]:
    folders = (*site.getsitepackages(), site.getusersitepackages())
    return [os.stat(folder).st_mtime_ns for folder in folders if os.path.isdir(folder)]


class ForkServer:
    def __init__(self, environment: Environment, preload: str | None, presence: int | None) -> None:
        self.environment = environment
        self.preload = preload
        self._packages = _state_of_packages()
        self._requests, theirs = socket.socketpair()
        command = [environment.python, "-u", "-P", "-m", "headrace_runner.worker"]
        with theirs:
            self._process = subprocess.Popen(
                [
                    *command,
                    str(theirs.fileno()),
                    str(presence or ""),
                    *([preload] if preload else ()),
                ],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno(), *([presence] if presence else ())],
                env=environment.variables(),
                start_new_session=True,  # Ctrl-C is for the runner, which then drains
            )
        assert self._process.stdout
        self._output, self._printed = self._process.stdout, b""
        os.set_blocking(self._output.fileno(), False)
        self._requests.setblocking(False)
        self.used_at = time.monotonic()

    @property
    def is_usable(self) -> bool:
        """False once it has died, or a package was installed that it would not see."""
        return self._process.poll() is None and self._packages == _state_of_packages()

    async def request_worker(self, descriptors: Sequence[int]) -> None:
        """If the fork server has died, the worker's sockets simply close."""
        self.used_at = time.monotonic()
        with suppress(ConnectionError):
            while True:
                try:
                    socket.send_fds(self._requests, [b"!"], descriptors)
                    return
                except BlockingIOError:  # hundreds were asked for at once
                    await asyncio.sleep(0.01)

    def recent_output(self) -> str:
        if not self._output.closed:
            self._printed += self._output.read() or b""
        return self._printed.decode(errors="replace").strip()[-1000:]

    def close(self) -> None:
        """Its workers do not depend on it."""
        self._process.kill()
        self._process.wait()
        self.recent_output()
        self._requests.close()
        self._output.close()
