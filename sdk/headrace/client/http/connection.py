"""HTTP to a console, with its refusals raised as the errors that the bus would have given."""

import re
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any, NamedTuple, TypeVar

import httpx
import msgspec

from headrace.client.http.routes import Page, Problem
from headrace_events.config.loopback import LOOPBACK
from headrace_events.system.certificates import trusted_authorities
from headrace_model.errors import Forbidden, HeadraceError, NotFound, Unreachable, UsageError

Answer = TypeVar("Answer")

_PAGE = 1000
_CONNECT_SECONDS = 10
_ANSWER_SECONDS = 900  # a prune takes longest
_SILENCE_SECONDS = 45  # a stream has a heartbeat
_ERRORS = {401: Forbidden, 403: Forbidden, 404: NotFound, 400: UsageError, 413: UsageError}


class ServerEvent(NamedTuple):
    name: str
    data: bytes
    id: str | None


class HttpConnection:
    def __init__(self, url: str, token: str | None) -> None:
        """`url` may be a sign-in link, which holds its own token."""
        try:
            parsed = httpx.URL(url)
            is_usable = parsed.scheme in ("http", "https") and parsed.host
        except (httpx.InvalidURL, UnicodeError):
            is_usable = False
        if not is_usable or (parsed.port or 0) > 65535:
            raise UsageError("The console's URL must be like https://headrace.example.com.")
        self.address = f"{parsed.scheme}://{parsed.netloc.decode()}"
        if parsed.path.rstrip("/") not in ("", "/api") and "token" not in parsed.params:
            raise UsageError(
                f"A console is at the root of its host, so the URL cannot have the path "
                f"{parsed.path}. If {self.address} is the console, give only that."
            )
        if not (token := parsed.params.get("token") or token):
            raise UsageError(
                f"The console at {self.address} needs a token. Set HEADRACE_TOKEN to one from "
                "`headrace token create`."
            )
        if not re.fullmatch(r"[!-~]+", token := token.strip()):
            raise UsageError("The token has characters that no token has. Copy it again.")
        self._http = httpx.AsyncClient(
            base_url=f"{self.address}/api",
            headers={"authorization": f"Bearer {token}", "content-type": "application/json"},
            verify=trusted_authorities(),
            # HTTP_PROXY would be handed the token, and cannot reach this machine's console.
            mounts=dict.fromkeys(str(httpx.URL(scheme="all", host=host)) for host in LOOPBACK),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
        )

    async def close(self) -> None:
        await self._http.aclose()

    async def call(
        self,
        method: str,
        path: str,
        answer_type: type[Answer],
        body: object = None,
        /,
        **query: Any,
    ) -> Answer:
        async with self._open(method, path, query, body, {}, _ANSWER_SECONDS) as response:
            try:
                return msgspec.json.decode(await response.aread() or b"null", type=answer_type)
            except msgspec.DecodeError:
                raise self._not_a_console(response) from None

    async def pages(
        self, path: str, page_type: type[Page[Answer]], most: int, /, **query: Any
    ) -> list[Answer]:
        """The first `most` items, or with -1 all."""
        items: list[Answer] = []
        while True:
            limit = _PAGE if most < 0 else max(1, min(_PAGE, most - len(items)))
            page = await self.call("GET", path, page_type, **query, limit=limit)
            items += page.items
            if page.next is None or 0 <= most <= len(items):
                return items if most < 0 else items[:most]
            query["cursor"] = page.next

    async def events(
        self, path: str, after: str | None = None, /, **query: Any
    ) -> AsyncGenerator[ServerEvent, None]:
        """Without end: if the stream stops, that is an error."""
        headers, unfinished = {"last-event-id": after} if after else {}, b""
        async with self._open("GET", path, query, None, headers, _SILENCE_SECONDS) as response:
            # As bytes, since text would also be split at Unicode's own line separators.
            async for chunk in response.aiter_bytes():
                *blocks, unfinished = (unfinished + chunk).split(b"\n\n")
                for event in filter(None, map(_parse_event, blocks)):
                    if event.name == "problem":
                        problem = msgspec.json.decode(event.data)
                        raise _ERRORS.get(problem["status"], Unreachable)(problem["detail"])
                    yield event
        raise Unreachable(f"The console at {self.address} ended the stream.")

    async def download(self, method: str, path: str) -> AsyncGenerator[bytes, None]:
        async with self._open(method, path, {}, None, {}, _ANSWER_SECONDS) as response:
            async for piece in response.aiter_bytes():
                yield piece

    @asynccontextmanager
    async def _open(
        self,
        method: str,
        path: str,
        query: Mapping[str, Any],
        body: object,
        headers: Mapping[str, str],
        seconds: float,
    ) -> AsyncIterator[httpx.Response]:
        try:
            async with self._http.stream(
                method,
                path,
                params={name: value for name, value in query.items() if value is not None},
                content=None if body is None else msgspec.json.encode(body),
                headers=headers,
                timeout=httpx.Timeout(seconds, connect=_CONNECT_SECONDS),
            ) as response:
                if not response.is_success:
                    await response.aread()
                    raise self._error_of(response)
                yield response
        except (UnicodeError, httpx.InvalidURL) as error:
            raise UsageError(f"That cannot be sent to the console: {error}.") from None
        except httpx.RequestError as error:
            cause = str(error).rstrip(".") or type(error).__name__
            raise Unreachable(f"Cannot reach the console at {self.address}: {cause}.") from None

    def _error_of(self, response: httpx.Response) -> HeadraceError:
        try:
            detail = msgspec.json.decode(response.content, type=Problem).detail
        except msgspec.DecodeError:
            return self._not_a_console(response)
        return _ERRORS.get(response.status_code, Unreachable)(detail)

    def _not_a_console(self, response: httpx.Response) -> Unreachable:
        return Unreachable(
            f"{self.address} answered {response.status_code} {response.reason_phrase}, and not as "
            "a console does. Check the URL, and any proxy in between."
        )


def _parse_event(block: bytes) -> ServerEvent | None:
    """None for a heartbeat."""
    fields = dict(line.partition(b": ")[::2] for line in block.split(b"\n"))
    if b"event" not in fields:
        return None
    id = fields.get(b"id")
    return ServerEvent(fields[b"event"].decode(), fields[b"data"], id.decode() if id else None)
