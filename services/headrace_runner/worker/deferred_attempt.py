"""A deferred attempt. It has a thread of its own, so that it can block without delaying others."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue

from headrace_events.system import linux
from headrace_runner.protocol import EndDeferral, Finished, Reply, Request, Start
from headrace_runner.worker.attempt import FindCode, run_attempt


class DeferredAttempt:
    def __init__(
        self, start: Start, send: Callable[[Request | Finished], None], find_code: FindCode
    ) -> None:
        self._send = send
        self._ended_early = Future[bool]()
        self._replies = SimpleQueue[Reply]()
        self._asking = threading.Lock()
        self._has_finished = False
        threading.Thread(target=self._wait, args=[start, find_code], daemon=True).start()

    def tell(self, frame: Reply | EndDeferral) -> None:
        if isinstance(frame, Reply):
            self._replies.put(frame)
        else:
            self._ended_early.set_result(frame.is_withdrawn)

    def _ask(self, request: Request) -> Reply:
        with self._asking:
            if self._has_finished:  # a thread that it left behind
                return Reply(error="The task's wait is over.")
            self._send(request)
            return self._replies.get()

    def _wait(self, start: Start, find_code: FindCode) -> None:
        finished = run_attempt(start, self._ask, find_code, ended_early=self._ended_early)
        for child in linux.children_of_this_thread():
            _kill_tree(child)
        with self._asking:
            self._has_finished = True
            self._send(finished)


def _kill_tree(root: int) -> None:
    import psutil

    with suppress(psutil.Error):
        for process in (*psutil.Process(root).children(recursive=True), psutil.Process(root)):
            with suppress(psutil.Error):
                process.kill()
