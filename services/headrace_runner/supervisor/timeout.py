"""A timeout that does not count the time for which the runner itself was paused."""

import asyncio
from collections.abc import Callable

_STEP_SECONDS = 0.25
_COARSE_STEPS = 8


class Countdown:
    """It counts steps of the event loop's timer, so a pause of any length is one step.

    A paused runner cannot read a worker's result or output, which is not the task's fault.
    A coarse one takes longer steps while its end is far, so that thousands cost little.
    """

    def __init__(self, seconds: float, on_expiry: Callable[[], None], *, is_coarse: bool) -> None:
        self._on_expiry = on_expiry
        self._is_coarse = is_coarse
        self._count_down(seconds)

    def cancel(self) -> None:
        self._timer.cancel()

    def _count_down(self, left: float) -> None:
        longest = max(_STEP_SECONDS, left / _COARSE_STEPS) if self._is_coarse else _STEP_SECONDS
        loop, step = asyncio.get_running_loop(), min(left, longest)
        if left > step:
            self._timer = loop.call_later(step, self._count_down, left - step)
        else:
            self._timer = loop.call_later(step, self._expire, loop.time() + step)

    def _expire(self, due: float) -> None:
        loop = asyncio.get_running_loop()
        was_paused = loop.time() - due > _STEP_SECONDS / 2  # a result may be waiting to be read
        self._timer = loop.call_later(_STEP_SECONDS if was_paused else 0, self._on_expiry)
