"""What every verb of the client stands on: the connection, and finding a run."""

import asyncio
import os
import warnings
from collections.abc import AsyncIterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from headrace.client.bus import readers, rpc
from headrace.client.streams import Stream
from headrace.history.local_copy import History
from headrace_events import topics
from headrace_events.config.loading import MistypedSetting, load_settings, mistyped_variables
from headrace_events.config.settings import Settings
from headrace_events.installation.installation import Installation, connect
from headrace_events.messages.operations import Request
from headrace_events.messages.public import RunStatus
from headrace_events.system.aio import cancel_and_wait
from headrace_model.errors import NotFound, UsageError
from headrace_model.spec import Workflow

Item = TypeVar("Item")


class Connection(NamedTuple):
    installation: Installation
    history: History


class Connected:
    def __init__(
        self,
        bus: str | os.PathLike[str] | None = None,
        namespace: str | None = None,
        target: str | None = None,
        *,
        url: str | None = None,
        token: str | None = None,
    ) -> None:
        self._flags = {"bus": bus and os.fspath(bus), "namespace": namespace, "target": target}
        self._flags |= {"url": url, "token": token}
        self._settings: Settings | None = None
        self._connection: Connection | None = None
        self._connecting = asyncio.Lock()
        self._holding: list[asyncio.Task[None]] = []
        self._pumps: set[asyncio.Task[None]] = set()
        self._starting_watches: set[asyncio.Task[Any]] = set()
        self._requested: dict[str, str] = {}  # runs that the planner may not have shown yet

    @classmethod
    def over(cls, installation: Installation, history: History) -> Self:
        """A client that shares a connection, which stays its owner's to close."""
        client = cls()
        client._connection = Connection(installation, history)
        return client

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await cancel_and_wait(*self._pumps, *self._starting_watches)
        holding, self._holding, self._connection = self._holding, [], None
        await cancel_and_wait(*holding)

    def _own_settings(self) -> Settings:
        """Read once, so that a client keeps to one installation."""
        self._settings = self._settings or self._read_settings()
        return self._settings

    def _read_settings(
        self,
        root: Path | None = None,
        var: Mapping[str, str] | None = None,
        project: str | None = None,
    ) -> Settings:
        for warning in mistyped_variables():
            warnings.warn(warning, MistypedSetting, stacklevel=1)
        return load_settings(root, var, role="client", project=project, **self._flags)

    async def connect(self, *, create: bool = False) -> Connection:
        if self._starting_watches:  # what is done after a call of `watch` must be seen by it
            await asyncio.wait(self._starting_watches)
        return await self._connect(create)

    async def _connect(self, create: bool) -> Connection:
        async with self._connecting:
            if self._connection is None:
                if (settings := self._own_settings()).url:
                    raise UsageError("That needs the bus itself, and this client has a `url`.")
                opened = asyncio.Future[Connection]()
                self._holding = [asyncio.create_task(_hold_open(settings, create, opened))]
                self._connection = await opened
            return self._connection

    async def spec(self, workflow: str) -> Workflow:
        """The workflow as it is deployed now."""
        _, history = await self.connect()
        await history.catch_up(topics.DEPLOYMENTS)
        return await history.spec(history.workflow(workflow).definition.release.version)

    async def acknowledged(self, run: str, seconds: float | None) -> None:
        """Raises Unreachable unless the planner shows, in that time, a run that this started."""
        if workflow := self._requested.get(run):
            await readers.await_status(
                *await self.connect(), workflow, run, lambda _: True, seconds
            )

    def _stream(self, source: AsyncIterable[Item]) -> Stream[Item]:
        stream = Stream(source)
        self._pumps.add(stream.pump)
        stream.pump.add_done_callback(self._pumps.discard)
        return stream

    async def _history(self, *more: topics.Topic) -> History:
        """With runs and deployments up to date, and these topics too."""
        _, history = await self.connect()
        await history.catch_up(topics.ACTIONS, topics.RUN_STATUS, topics.DEPLOYMENTS, *more)
        return history

    async def _find(self, run: str) -> RunStatus:
        """A run, with its tasks up to date in history."""
        installation, history = await self.connect()
        await self.acknowledged(run, None)
        self._requested.pop(run, None)
        if (status := (await self._history()).runs.find(run)) is None:
            raise NotFound(f"There is no run {run!r}. `headrace runs` lists them.")
        await history.catch_up_on([installation.partition_for(topics.TASK_STATUS, status.workflow)])
        return status

    async def _ask(self, request: Request, seconds: float | None = None) -> Any:
        return await rpc.ask((await self.connect()).installation, request, seconds)

    async def _ask_every_partition(self, request: Request, seconds: float | None) -> list[Any]:
        installation, _ = await self.connect()
        return await rpc.ask_every_partition(installation, request, seconds)


async def _hold_open(settings: Settings, create: bool, opened: asyncio.Future[Connection]) -> None:
    """In a task of its own, so that the end of the event loop closes a client in good order."""
    try:
        async with (
            connect(settings, create=create) as installation,
            History.open(installation) as history,
        ):
            if not opened.cancelled():
                opened.set_result(Connection(installation, history))
                await asyncio.Future()
    except Exception as error:
        if not opened.done():
            opened.set_exception(error)
