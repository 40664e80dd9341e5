"""Blocking calls that may never return."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

Answer = TypeVar("Answer")


def start_thread(call: Callable[..., Answer], *arguments: object) -> Future[Answer]:
    """A daemon of its own: stuck in a pool, it would starve other work and hold up the exit."""
    outcome: Future[Answer] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(call(*arguments))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="blocking-call", daemon=True).start()
    return outcome


def in_own_thread(call: Callable[..., Answer], *arguments: object) -> asyncio.Future[Answer]:
    """The call is always made: to cancel is only to lose interest in its answer."""
    return asyncio.wrap_future(start_thread(call, *arguments))
