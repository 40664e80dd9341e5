"""An attempt's wait, in a thread of its own, so that one that blocks holds up no other."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue

from headrace_events.system import linux
from headrace_runner.protocol import Dismiss, Finished, Question, Reply, Start
from headrace_runner.worker.attempt import FindCode, run_attempt


class Guest:
    def __init__(
        self, start: Start, send: Callable[[Question | Finished], None], find_code: FindCode
    ) -> None:
        self._send = send
        self._dismissal = Future[bool]()
        self._replies = SimpleQueue[Reply]()
        self._asking = threading.Lock()
        self._has_finished = False
        threading.Thread(target=self._wait, args=[start, find_code], daemon=True).start()

    def tell(self, frame: Reply | Dismiss) -> None:
        if isinstance(frame, Reply):
            self._replies.put(frame)
        else:
            self._dismissal.set_result(frame.is_withdrawn)

    def note_begun(self) -> None:
        """A wait has no timeout that would start now."""

    def ask(self, question: Question) -> Reply:
        with self._asking:
            if self._has_finished:  # a thread that it left behind
                return Reply(error="The task's wait is over.")
            self._send(question)
            return self._replies.get()

    def _wait(self, start: Start, find_code: FindCode) -> None:
        finished = run_attempt(start, self, find_code, dismissal=self._dismissal)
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
