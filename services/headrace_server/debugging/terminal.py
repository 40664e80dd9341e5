"""Lends this process's terminal to workers that stop in the debugger, one at a time."""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from headrace_events.system.temp_folders import temp_folder
from headrace_runner.protocol import TERMINAL_SOCKET


@contextmanager
def lending_terminal(screen: IO[str]) -> Iterator[None]:
    """To the workers of runners that are started inside the block."""
    with temp_folder() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address := str(folder / "terminal"))
        listener.listen()
        threading.Thread(target=_lend, args=(listener, screen.fileno()), daemon=True).start()
        os.environ[TERMINAL_SOCKET] = address
        try:
            yield
        finally:
            del os.environ[TERMINAL_SOCKET]


def _lend(listener: socket.socket, screen: int) -> None:
    with suppress(OSError):  # the listener was closed
        while True:
            with listener.accept()[0] as worker, suppress(ConnectionError):
                socket.send_fds(worker, [b"!"], [0, screen])
                worker.recv(1)  # which returns once the worker goes on, or dies
