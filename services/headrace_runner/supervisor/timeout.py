"""A timeout that does not count the time for which the runner itself was paused."""

import asyncio
from datetime import timedelta

_STEP_SECONDS = 0.25


class Countdown:
    """It counts steps of the event loop's timer, so a pause of any length is one step.

    A paused runner cannot read a worker's result or output, which is not the task's fault.
    """

    def __init__(self, timeout: asyncio.Timeout) -> None:
        self._timeout = timeout
        self._timer: asyncio.TimerHandle | None = None

    def set(self, limit: timedelta | None) -> None:
        if self._timer:
            self._timer.cancel()
        if limit:
            self._count_down(limit.total_seconds())

    def _count_down(self, left: float) -> None:
        loop, step = asyncio.get_running_loop(), min(left, _STEP_SECONDS)
        if left > step:
            self._timer = loop.call_later(step, self._count_down, left - step)
        else:
            self._timer = loop.call_later(step, self._expire, loop.time() + step)

    def _expire(self, due: float) -> None:
        loop = asyncio.get_running_loop()
        was_paused = loop.time() - due > _STEP_SECONDS / 2  # a result may be waiting to be read
        self._timeout.reschedule(loop.time() + (_STEP_SECONDS if was_paused else 0))
