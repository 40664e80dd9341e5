"""Watches a shared worker's event loop for a task that blocks it.

It tells the task's log where, and interrupts the task if its attempt should have stopped.
"""

import asyncio
import signal
import sys
import threading
import time
import traceback
from types import FrameType
from typing import NoReturn
from weakref import WeakSet

from headrace_runner.worker import tracebacks
from headrace_runner.worker.belongings import Belongings, Owned
from headrace_runner.worker.channel import Channel

_SIGNAL = signal.SIGURG  # which is otherwise ignored, and next to no library uses
_SECONDS_BETWEEN_LOOKS = 0.5
_LOOKS_BEFORE_NOTICE = 3


def allow_interrupts() -> None:
    signal.signal(_SIGNAL, _interrupt)


def watch() -> NoReturn:
    thread = threading.main_thread().ident or 0
    told, before, looks = WeakSet[Belongings](), None, 0
    while True:
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        frame = sys._current_frames().get(thread)  # noqa: SLF001
        if not (task := _running_in(frame)):
            continue
        looks = looks + 1 if (task, task.steps) == before else 1
        before = task, task.steps
        is_due = looks >= _LOOKS_BEFORE_NOTICE and task.owner not in told and not _is_ours(frame)
        # With none of the task's code on the stack, it is the machine that has stalled.
        if is_due and (stack := tracebacks.stack_of_task(_callers(frame))):
            told.add(task.owner)
            task.owner.log(
                b"This task has blocked the event loop for a second, and so every task that shares "
                b"its worker. Await the call, or give it to asyncio.to_thread.\n"
                + stack.encode(errors="replace")
            )
        if task.owner.is_overdue:
            signal.pthread_kill(thread, _SIGNAL)


def _interrupt(number: int, frame: FrameType | None) -> None:
    is_sending = any(each.f_code is Channel.send.__code__ for each in _callers(frame))
    if (task := _running_in(frame)) and task.owner.is_overdue and not is_sending:
        raise asyncio.CancelledError


def _is_ours(frame: FrameType | None) -> bool:
    """Such as a `print` that waits for a busy runner to take it, which is not the task's fault."""
    return frame is not None and frame.f_globals.get("__package__") == __package__


def _running_in(frame: FrameType | None) -> Owned | None:
    steps = (each for each in _callers(frame) if each.f_code is Owned.step.__code__)
    return next((each.f_locals["self"] for each in steps), None)


def _callers(frame: FrameType | None) -> list[FrameType]:
    return [each for each, _ in traceback.walk_stack(frame)] if frame else []
