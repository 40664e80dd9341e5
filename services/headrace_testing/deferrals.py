"""A deferred attempt, which waits in a thread while the test's other tasks run."""

import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from headrace_runner.protocol import EndDeferral, Finished, Reply, Request, Start
from headrace_runner.worker.attempt import FindCode
from headrace_runner.worker.deferred_attempt import DeferredAttempt

TURN_SECONDS = 0.05
_SECONDS_TO_END = 5


class InlineDeferral:
    """Its requests are answered only in its turns, as the planner is not thread-safe."""

    def __init__(self, start: Start, answer: Callable[[Request], Reply], find: FindCode) -> None:
        self._answer = answer
        self._frames = SimpleQueue[Request | Finished]()
        self._attempt = DeferredAttempt(start, self._frames.put, find)

    def take_a_turn(self, seconds: float = TURN_SECONDS) -> Finished | None:
        end = time.monotonic() + seconds
        with suppress(Empty):
            while (left := end - time.monotonic()) > 0:
                if isinstance(frame := self._frames.get(timeout=left), Finished):
                    return frame
                self._attempt.tell(self._answer(frame))
        return None

    def withdraw(self) -> None:
        self._attempt.tell(EndDeferral(is_withdrawn=True))
        self.take_a_turn(_SECONDS_TO_END)
