"""Asyncio tasks that never outlive their caller."""

import asyncio
from collections.abc import Coroutine
from typing import Any


def monotonic() -> float:
    """Seconds on the clock that sleeps and timeouts follow."""
    return asyncio.get_running_loop().time()


async def run_together(*work: Coroutine[Any, Any, object]) -> None:
    """Run until the first returns or raises. Unlike a TaskGroup, it raises that very error."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        await cancel_and_wait(*tasks)


async def cancel_and_wait(*tasks: asyncio.Task[Any]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
