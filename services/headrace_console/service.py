"""Serves the console. The web framework is imported on demand."""

import asyncio
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import TYPE_CHECKING

from headrace.history.local_copy import History
from headrace_console.ports import listen
from headrace_events.config.loopback import LOOPBACK
from headrace_events.installation.installation import Installation
from headrace_events.installation.tokens import new_secret
from headrace_model.errors import UsageError

if TYPE_CHECKING:
    from headrace_console.app import Probe
    from headrace_console.sign_on.provider import Provider

USUAL_PORT = 8470
_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Console:
    def __init__(self, listener: socket.socket, host: str, *, has_link: bool) -> None:
        self._listener = listener
        self._host = host
        self._token = new_secret() if has_link else None

    @classmethod
    @contextmanager
    def listening(
        cls, host: str, port: int | None, *, has_link: bool | None = None, is_proxied: bool = False
    ) -> Iterator["Console"]:
        """With no port given: the usual one, or any other if that is taken."""
        if has_link is None:  # whoever reads a log must not be an admin from wherever they are
            has_link = (host in LOOPBACK and not is_proxied) or sys.stdout.isatty()
        listener = None
        if port is None:
            with suppress(UsageError):
                listener = listen(host, USUAL_PORT)
        with listener or listen(host, port or 0) as listener:
            yield cls(listener, host, has_link=has_link)

    @property
    def link(self) -> str:
        """It signs its holder in as an admin, for as long as this process lives."""
        host = _LOOPBACK_OF.get(self._host, self._host)
        address = f"{f'[{host}]' if ':' in host else host}:{self._listener.getsockname()[1]}"
        return f"http://{address}/" + (f"?token={self._token}" if self._token else "")

    async def load(self) -> None:
        """Import the web framework. It takes a second, so `up` waits for a first visitor."""
        await asyncio.to_thread(import_module, "headrace_console.server")

    async def serve(
        self,
        installation: Installation,
        history: History,
        probe: "Probe",
        provider: "Provider | None",
    ) -> None:
        await self._first_connection()
        await self.load()
        from headrace_console.app import create_app
        from headrace_console.server import serve

        own = [] if self._host in _LOOPBACK_OF else [self._host]
        names = [*own, *installation.settings.console_hosts]
        app = create_app(installation, history, self._token, names, probe, provider)
        await serve(app, self._listener)

    async def _first_connection(self) -> None:
        loop, connected = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._listener, connected.set)
        try:
            await connected.wait()
        finally:
            loop.remove_reader(self._listener)
