"""An endless read that can be dropped at any point."""

import asyncio
import weakref
from collections.abc import AsyncIterable
from contextlib import suppress
from functools import partial
from typing import Generic, Self, TypeVar

Item = TypeVar("Item")

_CLOSED = "The client of this stream is closed."


class Stream(Generic[Item]):
    """The source runs in a task, which is cancelled when the stream, its client or its loop goes.

    Nested async generators that are simply abandoned get closed in no order, and complain.
    """

    def __init__(self, source: AsyncIterable[Item], read_ahead: int = 1000) -> None:
        self._queue = asyncio.Queue[Item | Exception](read_ahead)
        self._end: Exception | None = None
        self.task = asyncio.create_task(_read_into(source, self._queue))
        self.task.add_done_callback(partial(_wake, self._queue))
        weakref.finalize(self, _cancel, self.task).atexit = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Item:
        if self.task.cancelled():
            raise RuntimeError(_CLOSED)
        item = self._end or await self._queue.get()
        if isinstance(item, Exception):
            self._end = item
            raise item
        return item

    async def next_batch(self) -> list[Item]:
        """The next item, and those that have been read behind it. It is empty at the end."""
        try:
            batch = [await anext(self)]
        except StopAsyncIteration:
            return []
        while not (self._end or self._queue.empty()):
            if isinstance(item := self._queue.get_nowait(), Exception):
                self._end = item
            else:
                batch.append(item)
        return batch


async def _read_into(source: AsyncIterable[Item], queue: asyncio.Queue[Item | Exception]) -> None:
    items = aiter(source)
    try:
        while True:
            await queue.put(await anext(items))
    except Exception as end:  # StopAsyncIteration too
        await queue.put(end)
    finally:
        await items.aclose()  # type: ignore[attr-defined]


def _wake(queue: asyncio.Queue[Item | Exception], task: asyncio.Task[None]) -> None:
    """Or whoever waits for an item while the client is closed would wait for ever."""
    if task.cancelled() and not queue.full():
        queue.put_nowait(RuntimeError(_CLOSED))


def _cancel(task: asyncio.Task[None]) -> None:
    with suppress(RuntimeError):  # its loop has closed already
        task.get_loop().call_soon_threadsafe(task.cancel)
