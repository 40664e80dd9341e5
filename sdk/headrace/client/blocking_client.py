"""The client for code that is not async. It runs an AsyncClient on a thread of its own."""

import asyncio
import os
import threading
import weakref
from collections.abc import Awaitable, Callable
from typing import Self

from headrace.client.async_client import AsyncClient
from headrace.client.verb_decorator import Answer, Blocking
from headrace.client.verbs import Verbs


class Client(Blocking, Verbs):
    """Connects on first use. Settings not given come from HEADRACE_* and headrace.toml.

    With a `url` and a `token` it goes through that console, and needs no access to the bus.
    """

    def __init__(
        self,
        bus: str | os.PathLike[str] | None = None,
        namespace: str | None = None,
        target: str | None = None,
        *,
        url: str | None = None,
        token: str | None = None,
    ) -> None:
        self._client = client = AsyncClient(bus, namespace, target, url=url, token=token)
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=_serve, args=(self._loop,), name="headrace", daemon=True).start()
        self.close = weakref.finalize(self, _close, client, self._loop)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, begin: Callable[[], Awaitable[Answer]]) -> Answer:
        async def call() -> Answer:
            return await begin()

        if not self.close.alive:
            raise RuntimeError("This client is closed.")
        running = asyncio.run_coroutine_threadsafe(call(), self._loop)
        try:
            return running.result()
        finally:
            running.cancel()  # on Ctrl-C


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    loop.run_forever()
    loop.close()


def _close(client: AsyncClient, loop: asyncio.AbstractEventLoop) -> None:
    async def close() -> None:
        await client.close()
        await loop.shutdown_asyncgens()

    closing = asyncio.run_coroutine_threadsafe(close(), loop)
    closing.add_done_callback(lambda _: loop.call_soon_threadsafe(loop.stop))
    if threading.current_thread().name != "headrace":  # the collector may call from anywhere
        closing.result()
