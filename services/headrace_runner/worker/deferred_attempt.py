"""A deferred attempt. It has a thread of its own, so that it can block without delaying others."""

import threading
from collections.abc import Callable
from concurrent.futures import Future

from headrace_events.system import linux
from headrace_runner.protocol import Finished, Reply, Request, Start, Stop
from headrace_runner.worker.attempt import FindCode, run_attempt
from headrace_runner.worker.attempt_processes import kill_tree
from headrace_runner.worker.attempt_requests import AttemptRequests


class DeferredAttempt:
    def __init__(
        self, start: Start, send: Callable[[Request | Finished], None], find_code: FindCode
    ) -> None:
        self._requests = AttemptRequests(send)
        self._ended_early = Future[bool]()
        threading.Thread(target=self._wait, args=[start, find_code], daemon=True).start()

    def tell(self, frame: Reply | Stop) -> None:
        if isinstance(frame, Reply):
            self._requests.replies.put(frame)
        else:
            self._ended_early.set_result(frame.is_withdrawn)

    def _wait(self, start: Start, find_code: FindCode) -> None:
        finished = run_attempt(start, self._requests.ask, find_code, ended_early=self._ended_early)
        for child in linux.children_of_this_thread():
            kill_tree(child)
        self._requests.finish(finished)
