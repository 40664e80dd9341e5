"""Server-sent events, for as long as the caller listens and the token holds."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator

import msgspec
from fastapi import Request
from starlette.responses import StreamingResponse

from headrace.client.streams import Stream
from headrace_console.authorization import Caller, TokenLookup
from headrace_console.error_responses import status_of
from headrace_events.system.aio import monotonic
from headrace_model.errors import HeadraceError

_HEARTBEAT = b":\n\n"
_HEARTBEAT_SECONDS = 10
_RECHECK_SECONDS = 1
_READ_AHEAD = 16


def event(name: str, data: object = None, id: str | None = None) -> bytes:
    header = f"event: {name}\n" + (f"id: {id}\n" if id else "")
    return b"%bdata: %b\n\n" % (header.encode(), msgspec.json.encode(data or {}))


def respond(request: Request, events: AsyncGenerator[bytes, None]) -> StreamingResponse:
    return StreamingResponse(
        _while_allowed(request.app.state.tokens, request.state.caller, events),
        media_type="text/event-stream",
        headers={"x-accel-buffering": "no"},  # or nginx would hold them back
    )


async def _while_allowed(
    tokens: TokenLookup, caller: Caller, events: AsyncGenerator[bytes, None]
) -> AsyncIterator[bytes]:
    stream, checked_at = Stream(events, _READ_AHEAD), monotonic()
    try:
        while chunk := await _next_or_heartbeat(stream):
            if monotonic() - checked_at > _RECHECK_SECONDS:
                await tokens.require_valid(caller)
                checked_at = monotonic()
            yield chunk
    except HeadraceError as error:
        yield event("problem", {"status": status_of(error), "detail": str(error)})
    finally:
        stream.task.cancel()


async def _next_or_heartbeat(stream: Stream[bytes]) -> bytes:
    try:
        async with asyncio.timeout(_HEARTBEAT_SECONDS):
            return await anext(stream, b"")
    except TimeoutError:
        return _HEARTBEAT
