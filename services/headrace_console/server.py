"""Runs uvicorn as one task among others: it takes no signals, and ends when it is cancelled."""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

import headrace_console.app  # noqa: F401  (so that loading this module loads it all)
from headrace_events.system.aio import cancel_and_wait

_SHUTDOWN_SECONDS = 1


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    async def main_loop(self) -> None:
        """uvicorn's own wakes ten times a second, and would wait for streams that never end."""
        try:
            await asyncio.Future()
        finally:
            for listener in self.servers:
                listener.close()
            for connection in list(self.server_state.connections):
                connection.transport.abort()
            if requests := set(self.server_state.tasks):
                await asyncio.wait(requests, timeout=_SHUTDOWN_SECONDS)
                await cancel_and_wait(*requests)


async def serve(app: ASGIApp, listener: socket.socket) -> None:
    config = uvicorn.Config(
        app,
        http="h11",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,  # it would hold the sign-in link
        proxy_headers=False,
        timeout_keep_alive=75,  # longer than clients and proxies keep theirs
    )
    await _Server(config).serve([listener])
