"""Blocking calls that may never return."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

Result = TypeVar("Result")


def start_thread(call: Callable[..., Result], *arguments: object) -> Future[Result]:
    """Not a pool, where a stuck call would starve other work and hold up the exit."""
    outcome: Future[Result] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(call(*arguments))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="blocking-call", daemon=True).start()
    return outcome


def in_own_thread(call: Callable[..., Result], *arguments: object) -> asyncio.Future[Result]:
    """Cancelling only discards the result: the call is still made."""
    return asyncio.wrap_future(start_thread(call, *arguments))
