"""The main loop of a worker that deferred attempts share."""

import io
import logging
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any, TextIO

from headrace_runner.protocol import Finished, FromDeferred, Printed, Request, Start, ToDeferred
from headrace_runner.worker.channel import Channel
from headrace_runner.worker.deferred_attempt import DeferredAttempt
from headrace_runner.worker.function_lookup import FunctionLookup

_send_as_attempt = ContextVar[Callable[[Printed], None]]("send_as_attempt")


class DeferralHost:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._lookup = FunctionLookup()
        self._attempts: dict[int, DeferredAttempt] = {}
        self._sending = threading.RLock()  # a finalizer may print in the middle of a send
        self._loading = threading.Lock()
        sys.stdout, sys.stderr = _OutputByAttempt(sys.stdout), _OutputByAttempt(sys.stderr)
        for handler in logging.getLogger().handlers:
            if isinstance(handler, logging.StreamHandler):
                handler.setStream(sys.stderr)
        _let_threads_inherit_context()

    def serve(self, message: object) -> None:
        while isinstance(message, ToDeferred):
            if isinstance(message.frame, Start):
                send = partial(self._send, message.number)
                _send_as_attempt.set(send)
                with self._sending:  # it may finish at once
                    self._attempts[message.number] = DeferredAttempt(
                        message.frame, send, self._find_code
                    )
            elif attempt := self._attempts.get(message.number):
                attempt.tell(message.frame)
            message = self._channel.receive()

    def _send(self, number: int, frame: Request | Printed | Finished) -> None:
        with self._sending:
            if isinstance(frame, Finished):
                del self._attempts[number]
            self._channel.send(FromDeferred(number, frame))

    def _find_code(self, *which: Any) -> Any:
        with self._loading:
            return self._lookup.find(*which)


class _OutputByAttempt(io.TextIOBase):
    """Sends what is printed to the log of the attempt that printed it."""

    encoding = "utf-8"

    def __init__(self, shared: TextIO) -> None:
        self._shared = shared

    def write(self, text: str) -> int:
        if (send := _send_as_attempt.get(None)) is None:
            return self._shared.write(text)
        send(Printed(text.encode(errors="backslashreplace")))
        return len(text)

    def fileno(self) -> int:
        return self._shared.fileno()


def _let_threads_inherit_context() -> None:
    """So that the output and requests of an attempt's own threads count as that attempt's."""
    start, submit = threading.Thread.start, ThreadPoolExecutor.submit

    def start_in_context(thread: Any) -> None:
        thread.run = partial(copy_context().run, thread.run)
        start(thread)

    def submit_in_context(pool: Any, /, *call: Any, **named: Any) -> Any:
        """A module's pool has threads that another attempt started."""
        return submit(pool, copy_context().run, *call, **named)

    ThreadPoolExecutor.submit = submit_in_context  # type: ignore[method-assign]
    threading.Thread.start = start_in_context  # type: ignore[method-assign,assignment]
