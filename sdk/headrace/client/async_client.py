"""The client for async code."""

import os
from typing import Self

from headrace.client.bus.backend import BusBackend, Connection
from headrace.client.http.backend import HttpBackend
from headrace.client.settings import ClientSettings
from headrace.client.verbs import Verbs
from headrace.history.local_copy import History
from headrace_events.installation.installation import Installation
from headrace_events.system.aio import cancel_and_wait


class AsyncClient(Verbs):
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
        self._settings = ClientSettings(
            bus=None if bus is None else os.fspath(bus),
            namespace=namespace,
            target=target,
            url=url,
            token=token,
        )
        self._bus = BusBackend(self._settings)
        self._http = HttpBackend(self._settings)
        self._streams = set()

    @classmethod
    def over(cls, installation: Installation, history: History, caller: str | None = None) -> Self:
        """A client that shares a connection, which stays its owner's to close.

        `caller` names the token whose HTTP request it serves.
        """
        client = cls()
        client._bus = BusBackend(client._settings, Connection(installation, history), caller)
        return client

    async def connect(self, *, create: bool = False) -> Connection:
        return await self._bus.connect(create=create)

    async def close(self) -> None:
        await cancel_and_wait(*self._streams)
        await self._bus.close()
        await self._http.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
