"""In a shared worker, sends what is printed to the log of the attempt that printed it."""

import io
import logging
import os
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from headrace_runner.protocol import Printed

_send = ContextVar[Callable[[Printed], None]]("send_as_attempt")


def send_to(send: Callable[[Printed], None]) -> None:
    """For this context, and the tasks and threads that inherit it."""
    _send.set(send)


def route_by_context() -> None:
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        raw: Any = _OutputByAttempt(descriptor)
        stream = io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True)
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)
    for handler in logging.getLogger().handlers:
        if isinstance(handler, logging.StreamHandler):
            handler.setStream(sys.stderr)


class _OutputByAttempt(io.RawIOBase):
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._process = os.getpid()

    def write(self, data: Any) -> int:
        if (send := _send.get(None)) is None or os.getpid() != self._process:
            return os.write(self._descriptor, data)
        send(Printed(bytes(data)))
        return len(data)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def close(self) -> None:
        """The other attempts still need it."""
