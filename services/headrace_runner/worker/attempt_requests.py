"""The requests of one attempt in a shared worker, whose replies another thread receives."""

import os
import threading
from collections.abc import Callable
from queue import SimpleQueue

from headrace_runner.protocol import Finished, Reply, Request


class AttemptRequests:
    def __init__(self, send: Callable[[Request | Finished], None]) -> None:
        self.replies = SimpleQueue[Reply]()
        self._send = send
        self._asking = threading.Lock()
        self._has_finished = False
        self._process = os.getpid()

    def ask(self, request: Request) -> Reply:
        if os.getpid() != self._process:
            return Reply(error="Only the task's own process can ask this, as it shares a worker.")
        with self._asking:
            if self._has_finished:  # a thread that it left behind
                return Reply(error="The task's attempt is over.")
            self._send(request)
            return self.replies.get()

    def finish(self, finished: Finished) -> None:
        with self._asking:
            self._has_finished = True
            self._send(finished)
