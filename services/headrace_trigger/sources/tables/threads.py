"""Blocking calls that may never return."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

Answer = TypeVar("Answer")


def in_own_thread(call: Callable[[], Answer]) -> asyncio.Future[Answer]:
    """Unlike `asyncio.to_thread`, it takes no shared worker and does not hold up an exit.

    The call is always made: to cancel is only to lose interest in its answer.
    """
    outcome: Future[Answer] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    answer = asyncio.wrap_future(outcome)
    threading.Thread(target=run, name="table-reader", daemon=True).start()
    return answer
