"""The life of a worker that is shared by attempts that only wait."""

import io
import logging
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any, TextIO

from headrace_runner.protocol import Finished, FromGuest, Printed, Question, Start, ToGuest
from headrace_runner.worker.channel import Channel
from headrace_runner.worker.deferred_attempt import Guest
from headrace_runner.worker.function_lookup import Library

_send_as_guest = ContextVar[Callable[[Printed], None]]("send_as_guest")


class WaitingRoom:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._library = Library()
        self._guests: dict[int, Guest] = {}
        self._sending = threading.RLock()  # a finalizer may print in the middle of a send
        self._loading = threading.Lock()
        sys.stdout, sys.stderr = _GuestsOutput(sys.stdout), _GuestsOutput(sys.stderr)
        for handler in logging.getLogger().handlers:
            if isinstance(handler, logging.StreamHandler):
                handler.setStream(sys.stderr)
        _let_threads_inherit_context()

    def serve(self, order: object) -> None:
        while isinstance(order, ToGuest):
            if isinstance(order.frame, Start):
                send = partial(self._send, order.guest)
                _send_as_guest.set(send)
                with self._sending:  # it may finish at once
                    self._guests[order.guest] = Guest(order.frame, send, self._find_code)
            elif guest := self._guests.get(order.guest):
                guest.tell(order.frame)
            order = self._channel.receive()

    def _send(self, guest: int, frame: Question | Printed | Finished) -> None:
        with self._sending:
            if isinstance(frame, Finished):
                del self._guests[guest]
            self._channel.send(FromGuest(guest, frame))

    def _find_code(self, *which: Any) -> Any:
        with self._loading:
            return self._library.find(*which)


class _GuestsOutput(io.TextIOBase):
    """Sends what is printed to the log of the attempt that printed it."""

    encoding = "utf-8"

    def __init__(self, shared: TextIO) -> None:
        self._shared = shared

    def write(self, text: str) -> int:
        if (send := _send_as_guest.get(None)) is None:
            return self._shared.write(text)
        send(Printed(text.encode(errors="backslashreplace")))
        return len(text)

    def fileno(self) -> int:
        return self._shared.fileno()


def _let_threads_inherit_context() -> None:
    """So that what a guest's own threads print and ask is known to be that guest's."""
    start, submit = threading.Thread.start, ThreadPoolExecutor.submit

    def start_in_context(thread: Any) -> None:
        thread.run = partial(copy_context().run, thread.run)
        start(thread)

    def submit_in_context(pool: Any, /, *call: Any, **named: Any) -> Any:
        """A module's pool has threads that another guest started."""
        return submit(pool, copy_context().run, *call, **named)

    ThreadPoolExecutor.submit = submit_in_context  # type: ignore[method-assign]
    threading.Thread.start = start_in_context  # type: ignore[method-assign,assignment]
