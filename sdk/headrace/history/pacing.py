"""Long loops that let other tasks run: in `up`, the services share the console's event loop."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

Item = TypeVar("Item")

_AT_A_STRETCH = 200


async def paced(items: Iterable[Item]) -> AsyncIterator[Item]:
    for count, item in enumerate(items, 1):
        yield item
        if count % _AT_A_STRETCH == 0:
            await asyncio.sleep(0)
