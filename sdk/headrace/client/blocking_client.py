"""The client for code that is not async. It runs an AsyncClient on a thread of its own."""

import asyncio
import os
import threading
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from functools import wraps
from typing import Any, Concatenate, Literal, ParamSpec, Self, TypeVar, overload

from headrace.client.async_client import AsyncClient
from headrace.history.documents import RunDocument

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")


def _blocking(
    method: Callable[Concatenate[AsyncClient, Arguments], Awaitable[Answer]],
) -> Callable[Concatenate["Client", Arguments], Answer]:
    @wraps(method)
    def call(self: "Client", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Answer:
        return self._run(lambda: method(self._client, *args, **kwargs))

    return call


def _streaming(
    method: Callable[Concatenate[AsyncClient, Arguments], AsyncIterator[Answer]],
) -> Callable[Concatenate["Client", Arguments], Iterator[Answer]]:
    @wraps(method)
    def call(self: "Client", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Any:
        async def begin() -> AsyncIterator[Answer]:
            stream = method(self._client, *args, **kwargs)
            await self._client._watches_started()
            return stream

        stream, end = self._run(begin), object()
        return iter(lambda: self._run(lambda: anext(stream, end)), end)

    return call


class Client:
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
        self._client = AsyncClient(bus, namespace, target, url=url, token=token)
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=_serve, args=(self._loop,), name="headrace", daemon=True).start()
        self.close = weakref.finalize(self, _close, self._client, self._loop)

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

    @overload
    def start(
        self,
        workflow: Any,
        params: Mapping[str, Any] | None = ...,
        *,
        wait: Literal[True],
        **more: Any,
    ) -> RunDocument: ...
    @overload
    def start(self, workflow: Any, params: Mapping[str, Any] | None = ..., **more: Any) -> str: ...
    def start(self, workflow: Any, params: Mapping[str, Any] | None = None, **more: Any) -> Any:
        """Request a run. Takes `at`, `partition`, `files` and `wait`, as AsyncClient.start does."""
        return self._run(lambda: self._client.start(workflow, params, **more))

    approve = _blocking(AsyncClient.approve)
    assets = _blocking(AsyncClient.assets)
    audit = _blocking(AsyncClient.audit)
    backfill = _blocking(AsyncClient.backfill)
    cancel = _blocking(AsyncClient.cancel)
    create_token = _blocking(AsyncClient.create_token)
    dead_letters = _blocking(AsyncClient.dead_letters)
    delete_variable = _blocking(AsyncClient.delete_variable)
    deploy = _blocking(AsyncClient.deploy)
    discard = _blocking(AsyncClient.discard)
    emit = _blocking(AsyncClient.emit)
    mark = _blocking(AsyncClient.mark)
    pause = _blocking(AsyncClient.pause)
    pending = _blocking(AsyncClient.pending)
    prune = _blocking(AsyncClient.prune)
    queues = _blocking(AsyncClient.queues)
    repair = _blocking(AsyncClient.repair)
    replay = _blocking(AsyncClient.replay)
    rerun = _blocking(AsyncClient.rerun)
    resume = _blocking(AsyncClient.resume)
    revoke_token = _blocking(AsyncClient.revoke_token)
    runners = _blocking(AsyncClient.runners)
    runs = _blocking(AsyncClient.runs)
    runs_between = _blocking(AsyncClient.runs_between)
    set_variable = _blocking(AsyncClient.set_variable)
    show = _blocking(AsyncClient.show)
    status = _blocking(AsyncClient.status)
    tokens = _blocking(AsyncClient.tokens)
    variables = _blocking(AsyncClient.variables)
    wait = _blocking(AsyncClient.wait)
    why = _blocking(AsyncClient.why)
    workflows = _blocking(AsyncClient.workflows)
    logs = _streaming(AsyncClient.logs)
    watch = _streaming(AsyncClient.watch)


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
