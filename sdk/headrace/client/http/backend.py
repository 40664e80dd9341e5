"""Sends verbs to a console, and reads its streams."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import quote

import msgspec

from headrace.client.bus.rpc import ANSWER_SECONDS
from headrace.client.http.routes import REQUIRED, RequestsRuns, Route
from headrace.client.settings import ClientSettings
from headrace.history.documents import LogLine, RunSummary, Status
from headrace_events.system.aio import monotonic
from headrace_model.errors import NotFound, Unreachable

if TYPE_CHECKING:
    from headrace.client.http.connection import HttpConnection

Answer = TypeVar("Answer")

_RETRY_SECONDS = 0.25
# Long enough for a console to be restarted under a `watch` or a `--wait`.
_RECONNECT_SECONDS = 30


class HttpBackend:
    def __init__(self, settings: ClientSettings) -> None:
        self._settings = settings
        self._connection: HttpConnection | None = None
        self._unacknowledged: set[str] = set()  # runs that the planner may not have shown yet
        self._starting_watches: set[asyncio.Event] = set()

    @property
    def is_connected(self) -> bool:
        return self._connection is not None

    def _connect(self) -> "HttpConnection":
        if self._connection is None:
            from headrace.client.http.connection import HttpConnection  # httpx is slow to import

            settings = self._settings.current
            self._connection = HttpConnection(settings.url or "", settings.token)
        return self._connection

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.close()

    async def call(self, route: Route, arguments: Mapping[str, Any]) -> Any:
        connection = self._connect()
        await self.watches_started()
        values = {
            name: sent.encode(arguments[name])
            for name, sent in route.fields.items()
            if arguments[name] is not None or sent.default is REQUIRED
        }
        if route.is_in_path("run"):  # the console knows a new run only once the planner does
            await self.acknowledged(values["run"], None)
        path = _fill_path(route.path, values)
        query = {it.query: values.get(name) for name, it in route.fields.items() if it.query}
        if route.paged:
            most, query["cursor"] = arguments.get("limit", -1), arguments.get("before")
            return await connection.pages(path, route.answer_type, most, **query)
        fields = {name: values[name] for name in route.body_fields if name in values}
        body = fields[route.whole_body] if route.whole_body else fields or None
        answer = await connection.call(route.method, path, route.answer_type, body, **query)
        if isinstance(answer, RequestsRuns):
            self._unacknowledged.update(answer.unacknowledged_runs())
        return msgspec.structs.astuple(answer)[0] if route.answer else answer

    async def acknowledged(self, run: str, seconds: float | None) -> None:
        connection = self._connect()
        deadline = monotonic() + (seconds := seconds or ANSWER_SECONDS)
        while run in self._unacknowledged:
            try:
                await connection.call("GET", _fill_path("/runs/{run}", {"run": run}), RunSummary)
                self._unacknowledged.discard(run)
            except NotFound:
                if monotonic() > deadline:
                    raise Unreachable(
                        f"No planner answered behind {connection.address} in {seconds} s. The "
                        f"request is stored, and run {run} starts once one does."
                    ) from None
                await asyncio.sleep(_RETRY_SECONDS)

    def watch(self, **query: Any) -> AsyncGenerator[Status, None]:
        connection, started = self._connect(), asyncio.Event()
        self._starting_watches.add(started)
        return _statuses(connection, started, query)

    def backup(self) -> AsyncGenerator[bytes, None]:
        return self._connect().download("POST", "/backups")

    async def watches_started(self) -> None:
        """What is done after a call of `watch` must be seen by it."""
        for started in list(self._starting_watches):
            await started.wait()
            self._starting_watches.discard(started)

    async def logs(self, run: str, **query: Any) -> AsyncGenerator[LogLine, None]:
        await self.acknowledged(run, None)
        path = _fill_path("/runs/{run}/logs", {"run": run})
        async with aclosing(self._connect().events(path, batched=True, **query)) as events:
            async for event in events:
                if event.name == "end":
                    return
                if event.name == "lines":
                    for line in msgspec.json.decode(event.data, type=list[LogLine]):
                        yield line


async def reconnecting(request: Callable[[], Awaitable[Answer]]) -> Answer:
    """Repeats a request while the console is away."""
    lost_at = None
    while True:
        try:
            return await request()
        except Unreachable:
            if monotonic() - (lost_at := lost_at or monotonic()) > _RECONNECT_SECONDS:
                raise
            await asyncio.sleep(_RETRY_SECONDS)


async def _statuses(
    connection: "HttpConnection", started: asyncio.Event, query: Mapping[str, Any]
) -> AsyncGenerator[Status, None]:
    after: str | None = None
    events = connection.events("/stream", after, **query)

    async def next_batch() -> list[Status]:
        """It ends with an id, from which a new connection can go on without repeats."""
        nonlocal after, events
        batch = []
        try:
            while True:
                event = await anext(events)
                started.set()
                if event.name == "status":
                    batch.append(msgspec.json.decode(event.data, type=Status))
                if event.id:
                    after = event.id
                    return batch
        except Unreachable:
            events = connection.events("/stream", after, **query)
            raise

    try:
        while True:
            for status in await (reconnecting(next_batch) if after else next_batch()):
                yield status
    finally:
        started.set()
        await events.aclose()


def _fill_path(template: str, values: Mapping[str, Any]) -> str:
    segments = template.split("/")
    for index, segment in enumerate(segments):
        if segment.startswith("{"):
            if not (name := values[segment[1:-1]]) or "/" in name:
                raise NotFound(f"There is nothing called {name!r} among the {segments[index - 1]}.")
            segments[index] = quote(name, safe="", errors="replace").replace(".", "%2E")
    return "/".join(segments)
