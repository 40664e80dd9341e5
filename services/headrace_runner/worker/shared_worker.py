"""The main loop of a worker that many attempts share.

Shared tasks run on the main thread's event loop, and each deferral on a thread of its own. One more
thread reads from the supervisor, so that a task can wait for a reply without the loop.
"""

import asyncio
import faulthandler
import os
import resource
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any

from msgspec.structs import replace

from headrace.execution.process_state.baseline import BASELINE
from headrace_runner.protocol import Finished, FromAttempt, FromShared, Start, ToShared
from headrace_runner.worker import attempt_output, belongings, blocked_loop, exiting
from headrace_runner.worker.channel import Channel
from headrace_runner.worker.deferred_attempt import DeferredAttempt
from headrace_runner.worker.function_lookup import FunctionLookup
from headrace_runner.worker.shared_attempt import SharedAttempt

_MOST_OPEN_FILES = 65536


class SharedWorker:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._lookup = FunctionLookup()
        self._attempts: dict[int, SharedAttempt | DeferredAttempt] = {}
        self._sending = threading.RLock()  # a finalizer may print in the middle of a send
        self._loading = threading.Lock()
        self._loop = asyncio.SelectorEventLoop()
        self._to_begin = deque[Callable[[], None]]()
        self._is_dismissed = False
        self._process = os.getpid()
        faulthandler.enable(all_threads=False)
        _allow_more_open_files()
        attempt_output.route_by_context()
        belongings.track(self._loop)
        blocked_loop.allow_interrupts()

    def serve(self, first: ToShared) -> None:
        assert isinstance(first.frame, Start)
        BASELINE.take()
        for work in (partial(self._read, first), blocked_loop.watch):
            BASELINE.threads.add(thread := threading.Thread(target=work, daemon=True))
            thread.start()
        with BASELINE.watching_imports(first.frame.code_dir):
            self._run_loop()
        exiting.run_exit_handlers()

    def _run_loop(self) -> None:
        while not self._is_dismissed:
            with suppress(SystemExit, KeyboardInterrupt):  # the task that raised it has it too
                self._loop.run_forever()
            # While the loop is stopped, as a file may call `asyncio.run` as it is imported.
            for _ in range(len(self._to_begin)):
                self._to_begin.popleft()()

    def _read(self, message: object) -> None:
        try:
            while isinstance(message, ToShared):
                if isinstance(message.frame, Start):
                    Context().run(self._add, message.number, message.frame)
                elif attempt := self._attempts.get(message.number):
                    attempt.tell(message.frame)
                message = self._channel.receive()
        finally:
            self._is_dismissed = True
            self._loop.call_soon_threadsafe(self._loop.stop)

    def _add(self, number: int, start: Start) -> None:
        attempt_output.send_to(send := partial(self._send, number))
        if start.saved_state is not None:
            with self._sending:  # it may finish at once
                self._attempts[number] = DeferredAttempt(start, send, self._find_code)
            return
        self._attempts[number] = attempt = SharedAttempt(start, send, self._loop)
        self._to_begin.append(partial(attempt.begin, self._lookup.find))
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _send(self, number: int, frame: FromAttempt) -> None:
        if os.getpid() != self._process:  # a task forked, and this is the copy
            os._exit(0)
        with self._sending:
            if number not in self._attempts:
                return
            if isinstance(frame, Finished):
                was_task = isinstance(self._attempts.pop(number), SharedAttempt)
                if was_task and not self._attempts and not self._restore():
                    frame = replace(frame, worker_exits=True)
            self._channel.send(FromShared(number, frame))

    def _restore(self) -> bool:
        """Only while no attempt is running can what they changed in the process be undone."""
        return not belongings.has_strays() and BASELINE.restore(self._lookup.is_as_loaded)

    def _find_code(self, *which: Any) -> Any:
        with self._loading:
            return self._lookup.find(*which)


def _allow_more_open_files() -> None:
    """The usual limit of 1,024 is too few for a connection in each task."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MOST_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _MOST_OPEN_FILES)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
