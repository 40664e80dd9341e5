"""Tells every process that has the bus open that something was committed.

Each has a named pipe in one folder. Unlike a socket's, a pipe's path may be of any length.
"""

import asyncio
import errno
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def listen(folder: Path, on_ring: Callable[[], None]) -> Iterator[None]:
    name = secrets.token_hex(8)
    # A pipe that nobody has open is taken for a dead process's, so it starts out hidden.
    os.mkfifo(folder / f".{name}")
    pipe = os.open(folder / f".{name}", os.O_RDWR | os.O_NONBLOCK)
    path = (folder / f".{name}").rename(folder / name)

    def answer() -> None:
        with suppress(BlockingIOError):
            os.read(pipe, 65536)
        on_ring()

    loop = asyncio.get_running_loop()
    loop.add_reader(pipe, answer)
    try:
        yield
    finally:
        loop.remove_reader(pipe)
        path.unlink(missing_ok=True)
        os.close(pipe)


def ring(folder: Path) -> None:
    """Never fails: readers also look for themselves, only later."""
    with suppress(OSError):
        for name in os.listdir(folder):
            if not name.startswith("."):
                _ring_one(f"{folder}/{name}")


def _ring_one(path: str) -> None:
    try:
        pipe = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
    except OSError as error:
        if error.errno == errno.ENXIO:
            Path(path).unlink(missing_ok=True)
        return
    with suppress(OSError):  # a full pipe has been rung already
        os.write(pipe, b"!")
    os.close(pipe)
