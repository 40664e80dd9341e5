"""Asyncio tasks that never outlive their caller, and retries during an outage."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from headrace_model.errors import Unreachable

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

Item = TypeVar("Item")
Result = TypeVar("Result")

_RETRY_SECONDS = 0.5
_ITEMS_BETWEEN_PAUSES = 200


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


async def wait_for_all(*work: Coroutine[Any, Any, Result]) -> list[Result]:
    """As `asyncio.gather`, but if one raises, the others are stopped."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        await cancel_and_wait(*tasks)


async def cancel_and_wait(*tasks: asyncio.Task[Any]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def finish_even_if_cancelled(work: Awaitable[Result]) -> Result:
    """A cancel takes effect only once the work is done."""
    working = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(working)
    finally:
        if not working.done():
            await finish_even_if_cancelled(working)


async def paced(items: Iterable[Item]) -> AsyncIterator[Item]:
    """For a long loop, so that other tasks run: in `up`, all services share one event loop."""
    for count, item in enumerate(items, 1):
        yield item
        if count % _ITEMS_BETWEEN_PAUSES == 0:
            await asyncio.sleep(0)


async def retrying(call: Callable[[], Awaitable[Result]], log: "FilteringBoundLogger") -> Result:
    """Repeat the call for as long as the bus cannot be reached."""
    while True:
        try:
            return await call()
        except Unreachable as error:
            log.warning("waiting for the bus", error=str(error))
            await asyncio.sleep(_RETRY_SECONDS)
