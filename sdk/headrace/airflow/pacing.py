"""Decides, at each sleep of a trigger, whether to pass over it, stop there or really sleep.

A poll passes over the first sleep, which was waited out, and stops at the second. That is all
that a loop which checks and sleeps needs. The two rounds also show what else a trigger keeps:

- A number that differs between them is a count. Now and then, all the rounds that have been waited
  out are replayed, so that the trigger gets to its limit.
- A time that is the same in both, and was another in the last poll, is when the trigger began.
  Starting again would put its limit off for ever, so from then on it stays in its worker.
"""

import asyncio
import logging
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from headrace.airflow.notes import Deferral

_SLEPT_IN_PLACE = 0.5  # seconds
_LEAST_TIMESTAMP = 10**9


class Asleep(BaseException):
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


def stay(deferral: Deferral, why: str) -> None:
    deferral.stays = True
    logging.getLogger("headrace").info("The trigger keeps its slot while it waits, as %s.", why)


class PacedLoop(asyncio.SelectorEventLoop):
    def __init__(self, deferral: Deferral) -> None:
        super().__init__()
        self._deferral = deferral
        self._trigger: Any = None
        self._task: asyncio.Task[Any] | None = None
        self._timeouts: list[asyncio.TimerHandle] = []
        self._first: dict[str, Any] | None = None  # what the trigger held at its first sleep
        self._earlier_times = deferral.times
        self._slept = self._passed = 0.0

    @contextmanager
    def pacing(self, trigger: Any) -> Iterator[None]:
        self._trigger, self._task = trigger, asyncio.current_task()
        try:
            yield
        finally:
            self._task = None

    def call_at(  # type: ignore[override]
        self, when: float, callback: Callable[..., Any], *args: Any, **options: Any
    ) -> Any:
        timer = super().call_at(when, callback, *args, **options)
        if self._is_paced() and isinstance(getattr(callback, "__self__", None), asyncio.Timeout):
            self._timeouts = [*(each for each in self._timeouts if not each.cancelled()), timer]
        return timer

    def call_later(  # type: ignore[override]
        self, delay: float, callback: Callable[..., Any], *args: Any, **options: Any
    ) -> Any:
        is_sleep = getattr(callback, "__name__", "") == "_set_result_unless_cancelled"
        if is_sleep and self._is_paced():
            if (shortened := self._sleep_for(delay)) is None:
                self._deferral.sleeps += 1
                self._deferral.slept += delay
                return super().call_later(0, args[0].set_exception, Asleep(delay), **options)
            delay = shortened
        return super().call_later(delay, callback, *args, **options)

    def _is_paced(self) -> bool:
        return bool(self._task and self._task is asyncio.current_task(self))

    def _sleep_for(self, delay: float) -> float | None:
        """None ends the poll."""
        deferral = self._deferral
        if deferral.stays or self._slept + delay <= _SLEPT_IN_PLACE:
            self._slept += delay
            return delay
        held, first = _held_by(self._trigger), self._first
        times = {name: str(value) for name, value in held.items() if _may_be_a_time(value)}
        self._passed += delay
        if not all(each.cancelled() for each in self._timeouts):
            stay(deferral, "it has a timeout of its own")
            return delay
        if first is None:
            self._first, deferral.times = held, times
            return 0 if deferral.sleeps else None
        for name, time in times.items():
            if first.get(name) == held[name] and self._earlier_times.get(name, time) != time:
                stay(deferral, "it remembers when it began")
                return delay
        counts = any(isinstance(n, int) and first.get(name) != n for name, n in held.items())
        is_due = deferral.sleeps.bit_count() == 1  # so that replays at most triple the rounds
        return 0 if counts and is_due and self._passed <= deferral.slept else None


def _held_by(trigger: Any) -> dict[str, Any]:
    """The numbers and times in its attributes and in the calls that it is sleeping in."""
    held = dict(vars(trigger))
    for frame, line in traceback.walk_stack(sys._getframe()):
        module, function = frame.f_globals.get("__name__", ""), frame.f_code.co_name
        if not module.startswith(("asyncio.", "headrace.")):
            held |= {f"{function}.{name}": each for name, each in frame.f_locals.items()}
            held[f"{function}:"] = line
        elif module.endswith(".deferring"):
            break
    return {name: each for name, each in held.items() if isinstance(each, int | float | datetime)}


def _may_be_a_time(value: float | datetime) -> bool:
    return not isinstance(value, int) or value >= _LEAST_TIMESTAMP
