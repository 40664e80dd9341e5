"""Runs a deferred operator's trigger, up to its event or until it would sleep.

There is no triggerer. Airflow may move a trigger to another process at any time, so each can be
started again. Here it is, at every poll, and between polls it holds nothing.
"""

import asyncio
import traceback
from collections.abc import Callable
from contextlib import aclosing
from datetime import UTC, datetime
from pkgutil import resolve_name
from typing import Any, NamedTuple

from headrace.airflow import seam
from headrace.airflow.notes import Deferral

_SLEPT_IN_PLACE = 0.5  # seconds
_MOST_REPLAYED = 128
_TIME_TRIGGERS = "airflow.providers.standard.triggers.temporal."


class Fired(NamedTuple):
    """The operator's method to resume in, with its arguments."""

    method: str
    arguments: dict[str, Any]
    event: Any = None


class _Asleep(BaseException):
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


class _Loop(asyncio.SelectorEventLoop):
    """Passes over the trigger's first sleeps, which were waited out, and stops it at the next."""

    trigger_task: asyncio.Task[Any] | None = None
    to_pass = 0
    slept = 0.0

    def call_later(  # type: ignore[override]
        self, delay: float, callback: Callable[..., Any], *args: Any, **options: Any
    ) -> Any:
        is_sleep = getattr(callback, "__name__", "") == "_set_result_unless_cancelled"
        if is_sleep and asyncio.current_task() is self.trigger_task:
            if self.slept + delay <= _SLEPT_IN_PLACE:
                self.slept += delay
            elif self.to_pass:
                self.to_pass, delay = self.to_pass - 1, 0
            else:
                delay, callback, args = 0, args[0].set_exception, (_Asleep(delay),)
        return super().call_later(delay, callback, *args, **options)


def poll(deferral: Deferral, instance: Any) -> Fired | float:
    """What the trigger has led to, or else the seconds until its next poll."""
    left = _seconds_until(deferral.deadline) if deferral.deadline else None
    if left is not None and left <= 0:
        return _failed("Trigger timeout")
    try:
        trigger = resolve_name(deferral.trigger or "")(
            **seam.deserialize(deferral.trigger_arguments)
        )
        trigger.task_instance = instance
        is_timer = (deferral.trigger or "").startswith(_TIME_TRIGGERS)
        if not is_timer or (seconds := _seconds_until(trigger.moment)) <= 0:
            with asyncio.Runner(loop_factory=_Loop) as runner:
                event = runner.run(_first_event(trigger, _replayed(deferral.sleeps), left))
            if event is None:
                return _failed("Trigger timeout")
            arguments = deferral.arguments | {"event": seam.serialize(event.payload)}
            return Fired(deferral.method, arguments, event)
    except _Asleep as sleep:
        deferral.sleeps += 1
        seconds = sleep.seconds
    except Exception as error:
        return _failed(f"Trigger failure: {error!r}", traceback=traceback.format_exception(error))
    return min(seconds, left or seconds)


def _replayed(sleeps: int) -> int:
    """One is enough for a loop that checks and sleeps. Now and then all are, so that a trigger
    which counts its rounds gets to its end too."""
    is_due = sleeps & (sleeps - 1) == 0 or sleeps % _MOST_REPLAYED == 0
    return min(sleeps, _MOST_REPLAYED) if is_due else 1


async def _first_event(trigger: Any, to_pass: int, seconds: float | None) -> Any:
    loop = asyncio.get_running_loop()
    assert isinstance(loop, _Loop)
    loop.trigger_task, loop.to_pass = asyncio.current_task(), to_pass
    try:
        async with asyncio.timeout(seconds) as limit, aclosing(trigger.run()) as events:
            async for event in events:
                return event
        raise RuntimeError("The trigger ended with no event.")
    except TimeoutError:
        if not limit.expired():
            raise
        return None
    finally:
        loop.trigger_task = None
        await trigger.cleanup()


def _failed(error: str, **more: Any) -> Fired:
    return Fired("__fail__", {"error": error, **more})


def _seconds_until(moment: datetime) -> float:
    return moment.timestamp() - datetime.now(UTC).timestamp()
