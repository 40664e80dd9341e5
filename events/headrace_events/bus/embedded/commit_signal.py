"""Tells every process that is reading the bus that something was committed.

Each has a named pipe in one folder. Unlike a socket's, a pipe's path may be of any length.
"""

import asyncio
import errno
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


class CommitSignal:
    def __init__(self, folder: Path, on_commit: Callable[[], None]) -> None:
        self._folder = folder
        self._on_commit = on_commit
        self._name = secrets.token_hex(8)

    @contextmanager
    def listening(self) -> Iterator[None]:
        # A pipe that nobody has open is taken for a dead process's, so it starts out hidden.
        os.mkfifo(hidden := self._folder / f".{self._name}")
        pipe = os.open(hidden, os.O_RDWR | os.O_NONBLOCK)
        path = hidden.rename(self._folder / self._name)

        def on_readable() -> None:
            with suppress(BlockingIOError):
                os.read(pipe, 65536)
            self._on_commit()

        loop = asyncio.get_running_loop()
        loop.add_reader(pipe, on_readable)
        try:
            yield
        finally:
            loop.remove_reader(pipe)
            path.unlink(missing_ok=True)
            os.close(pipe)

    def notify(self) -> None:
        """Signal the other processes. It never fails, since readers also poll."""
        with suppress(OSError):
            for name in os.listdir(self._folder):
                if name != self._name and not name.startswith("."):
                    _write_to(f"{self._folder}/{name}")


def _write_to(path: str) -> None:
    try:
        pipe = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
    except OSError as error:
        if error.errno == errno.ENXIO:
            Path(path).unlink(missing_ok=True)
        return
    with suppress(OSError):  # a full pipe holds a signal already
        os.write(pipe, b"!")
    os.close(pipe)
