"""Runs a deferred operator's trigger, up to its event or until it would sleep.

There is no triggerer. Airflow may move a trigger to another process at any time, so each can be
started again. Here it is, at every poll, and between polls it holds nothing.
"""

import asyncio
import traceback
from contextlib import aclosing
from datetime import UTC, datetime
from pkgutil import resolve_name
from typing import Any, NamedTuple

from headrace.airflow import seam
from headrace.airflow.notes import Deferral
from headrace.airflow.pacing import Asleep, PacedLoop

_TIME_TRIGGERS = "airflow.providers.standard.triggers.temporal."


class Fired(NamedTuple):
    """The operator's method to resume in, with its arguments."""

    method: str
    arguments: dict[str, Any]
    event: Any = None


def poll(deferral: Deferral, instance: Any) -> Fired | float:
    """What the trigger has led to, or else the seconds until its next poll."""
    assert deferral.trigger
    left = _seconds_until(deferral.deadline) if deferral.deadline else None
    if left is not None and left <= 0:
        return _failed("Trigger timeout")
    try:
        trigger = resolve_name(deferral.trigger)(**seam.deserialize(deferral.trigger_arguments))
        trigger.task_instance = instance
        is_timer = deferral.trigger.startswith(_TIME_TRIGGERS) and not deferral.stays
        if not is_timer or (seconds := _seconds_until(trigger.moment)) <= 0:
            with asyncio.Runner(loop_factory=lambda: PacedLoop(deferral)) as runner:
                event = runner.run(_first_event(trigger, left))
            if event is None:
                return _failed("Trigger timeout")
            arguments = deferral.arguments | {"event": seam.serialize(event.payload)}
            return Fired(deferral.method, arguments, event)
    except Asleep as sleep:
        seconds = sleep.seconds
    except Exception as error:
        return _failed(f"Trigger failure: {error!r}", traceback=traceback.format_exception(error))
    return min(seconds, left or seconds)


async def _first_event(trigger: Any, seconds: float | None) -> Any:
    loop = asyncio.get_running_loop()
    assert isinstance(loop, PacedLoop)
    try:
        async with asyncio.timeout(seconds) as limit, aclosing(trigger.run()) as events:
            with loop.pacing(trigger):
                async for event in events:
                    return event
        raise RuntimeError("The trigger ended with no event.")
    except TimeoutError:
        if not limit.expired():
            raise
        return None
    finally:
        await trigger.cleanup()


def _failed(error: str, **more: Any) -> Fired:
    return Fired("__fail__", {"error": error, **more})


def _seconds_until(moment: datetime) -> float:
    return moment.timestamp() - datetime.now(UTC).timestamp()
