"""An attempt's wait, which goes on in a thread while the test's other tasks have their turns."""

import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from headrace_runner.protocol import Dismiss, Finished, Question, Reply, Start
from headrace_runner.worker.attempt import FindCode
from headrace_runner.worker.deferred_attempt import Guest

TURN_SECONDS = 0.05
_SECONDS_TO_LEAVE = 5


class InlineWait:
    """Its questions are answered only in its turns, as the planner is not for threads."""

    def __init__(self, start: Start, answer: Callable[[Question], Reply], find: FindCode) -> None:
        self._answer = answer
        self._said = SimpleQueue[Question | Finished]()
        self._guest = Guest(start, self._said.put, find)

    def take_a_turn(self, seconds: float = TURN_SECONDS) -> Finished | None:
        end = time.monotonic() + seconds
        with suppress(Empty):
            while (left := end - time.monotonic()) > 0:
                if isinstance(frame := self._said.get(timeout=left), Finished):
                    return frame
                self._guest.tell(self._answer(frame))
        return None

    def withdraw(self) -> None:
        self._guest.tell(Dismiss(is_withdrawn=True))
        self.take_a_turn(_SECONDS_TO_LEAVE)
