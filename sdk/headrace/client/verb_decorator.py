"""How a verb is declared. Both clients, the HTTP request and the console's route follow from it.

A verb is an async method that does its work on the bus:

    @verb("POST", "/workflows/{workflow}/pause", role="operator")
    async def pause(self, workflow: str) -> None:
        await self._bus.ask(SetPaused(*request_fields(workflow), paused=True))

It is awaited on an AsyncClient, and blocks on a Client. A client that has a `url` sends the
arguments to that route instead, and the console runs the method.
"""

import asyncio
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

import msgspec

from headrace.client.bus.backend import BusBackend
from headrace.client.http.backend import HttpBackend
from headrace.client.http.routes import Route
from headrace.client.settings import ClientSettings
from headrace.client.streams import Stream
from headrace_events.installation.tokens import Role
from headrace_events.system.sqlite import CacheDamaged

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")
AsyncMethod = Callable[Concatenate[Any, Arguments], Coroutine[Any, Any, Answer]]


class VerbGroup:
    """The verbs of one subject. In their bodies, `self` is always an AsyncClient."""

    _settings: ClientSettings
    _bus: BusBackend
    _http: HttpBackend
    _streams: set[asyncio.Task[None]]  # of the open streams, which end with the client

    @property
    def _uses_console(self) -> bool:
        return not self._bus.is_connected and bool(self._settings.current.url)


class Blocking(ABC):
    """A client whose verbs wait for those of an AsyncClient."""

    _client: VerbGroup

    @abstractmethod
    def _run(self, begin: Callable[[], Awaitable[Answer]]) -> Answer: ...


Awaited = TypeVar("Awaited")
Blocked = TypeVar("Blocked")


class Verb(Generic[Awaited, Blocked]):
    """A method that has one type on AsyncClient, and another on Client."""

    def __init__(self, awaited: Any, blocked: Any, route: Route | None = None) -> None:
        self._awaited = awaited
        self._blocked = blocked
        self.route = route

    @overload
    def __get__(self, client: Blocking, owner: type) -> Blocked: ...
    @overload
    def __get__(self, client: VerbGroup, owner: type) -> Awaited: ...
    @overload
    def __get__(self, client: None, owner: type) -> Callable[..., Any]: ...
    def __get__(self, client: object, owner: type) -> Any:
        method = self._blocked if issubclass(owner, Blocking) else self._awaited
        return method.__get__(client, owner)


AsyncVerb = Verb[Callable[Arguments, Coroutine[Any, Any, Answer]], Callable[Arguments, Answer]]


def verb(
    method: str,
    path: str,
    *,
    role: Role = "viewer",
    all_projects: bool = False,
    operation: str | None = None,
    body: str | None = None,
    answer: type | None = None,
    paged: bool = False,
) -> Callable[[AsyncMethod[Arguments, Answer]], AsyncVerb[Arguments, Answer]]:
    """A verb with a route of the HTTP API. See Route for the options."""

    def declare(on_bus: AsyncMethod[Arguments, Answer]) -> AsyncVerb[Arguments, Answer]:
        name = operation or on_bus.__name__.lstrip("_")
        route = Route(on_bus, method, path, role, all_projects, name, body, answer, paged)

        @wraps(on_bus)
        async def call(client: VerbGroup, /, *args: Any, **kwargs: Any) -> Any:
            if client._uses_console:
                return await client._http.call(route, route.arguments(*args, **kwargs))
            try:
                return await on_bus(client, *args, **kwargs)
            except (CacheDamaged, msgspec.DecodeError) as error:
                if isinstance(error, msgspec.ValidationError) or not client._bus.is_connected:
                    raise
                await (await client._bus.connect()).history.rebuild()
                if method != "GET":  # it may have acted already
                    raise
            return await on_bus(client, *args, **kwargs)

        return Verb(call, _blocking(call), route)

    return declare


def composite(function: AsyncMethod[Arguments, Answer]) -> AsyncVerb[Arguments, Answer]:
    """A verb with no route. It runs in the caller's process, and is made of other verbs."""
    return Verb(function, _blocking(function))


def stream(
    source: Callable[Concatenate[Any, Arguments], AsyncIterable[Answer]],
) -> Verb[Callable[Arguments, AsyncIterator[Answer]], Callable[Arguments, Iterator[Answer]]]:
    """A verb that gives items as they come, until its client is closed at the latest."""

    @wraps(source)
    def call(client: VerbGroup, /, *args: Any, **kwargs: Any) -> Stream[Answer]:
        items = Stream(source(client, *args, **kwargs))
        client._streams.add(items.task)
        items.task.add_done_callback(client._streams.discard)
        return items

    @wraps(source)
    def blocking(blocked: Blocking, /, *args: Any, **kwargs: Any) -> Iterator[Any]:
        async def begin() -> Stream[Answer]:
            items = call(client := blocked._client, *args, **kwargs)
            await (
                client._http.watches_started() if client._uses_console else client._bus.connect()
            )
            return items

        def next_item() -> object:
            # A turn of the client's thread costs far more than an item, so it hands over many.
            if not ready or items.task.cancelled():
                ready.extend(blocked._run(items.next_batch))
            return ready.popleft() if ready else end

        items, ready, end = blocked._run(begin), deque[Answer](), object()
        return iter(next_item, end)

    return Verb(call, blocking)


def _blocking(function: Callable[..., Awaitable[Answer]]) -> Callable[..., Answer]:
    @wraps(function)
    def call(blocked: Blocking, /, *args: Any, **kwargs: Any) -> Answer:
        return blocked._run(lambda: function(blocked._client, *args, **kwargs))

    return call


def routes_of(group: type[VerbGroup]) -> list[Route]:
    members = (each for base in group.__mro__ for each in vars(base).values())
    return [each.route for each in members if isinstance(each, Verb) and each.route]
