"""Runs async tasks on one event loop, so that a module's client stays usable from task to task."""

import asyncio
import atexit
import threading
from collections.abc import Awaitable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any

_of_thread = threading.local()


def run(awaitable: Awaitable[Any]) -> Any:
    async def main() -> Any:
        return await awaitable

    if not hasattr(_of_thread, "runner"):
        _of_thread.runner = asyncio.Runner(loop_factory=asyncio.events.new_event_loop)
        atexit.register(_of_thread.runner.close)
    runner: asyncio.Runner = _of_thread.runner
    loop = runner.get_loop()
    try:
        with ThreadPoolExecutor() as threads:  # the loop's own would outlive the task
            loop.set_default_executor(threads)
            try:
                return runner.run(main(), context=copy_context())
            finally:
                if asyncio.all_tasks(loop):  # cancel them, as `asyncio.run` does
                    runner.close()
    finally:
        if loop.is_closed():
            atexit.unregister(runner.close)
            del _of_thread.runner
