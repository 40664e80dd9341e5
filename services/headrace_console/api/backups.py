"""A backup as a download. It is sent as it is read, and nothing is stored on the console's disk."""

import asyncio

import structlog
from fastapi import Request, Response
from starlette.types import Receive, Scope, Send

from headrace.client.verbs.backups import write_backup
from headrace_console.api.routing import DOWNLOAD, route
from headrace_events.backups.file import note_of_failure
from headrace_model.errors import HeadraceError, Unreachable

# Or a caller that stops reading would keep a transaction open, and the write-ahead log growing.
_STALLED_SECONDS = 60


@route("POST", "/backups", "admin", all_projects=True, answer=bytes)
async def backup(request: Request) -> Response:
    """The file that `headrace backup` writes. If it fails midway, the connection is cut."""
    return _Download(request)


class _Download(Response):
    """It begins with the first piece, so that an earlier failure is an ordinary refusal."""

    def __init__(self, request: Request) -> None:
        super().__init__()
        self._request = request
        self._has_begun = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        state, log = self._request.app.state, structlog.get_logger()

        async def write(piece: bytes) -> None:
            if await self._request.is_disconnected():
                raise Unreachable("The caller has gone.")
            await state.tokens.require_valid(self._request.state.caller)
            if not await self._send(send, piece):
                raise Unreachable(f"The caller has read nothing for {_STALLED_SECONDS} s.")

        try:
            made = await write_backup(state.installation.settings, write)
        except HeadraceError as error:
            if not self._has_begun:
                raise
            log.warning("backup failed", error=str(error))
            await self._send(send, note_of_failure(str(error)))
            return  # with no end, so that any HTTP client sees a failure
        for warning in made.warnings:
            log.warning("backup not audited", error=warning)
        await send({"type": "http.response.body"})

    async def _send(self, send: Send, piece: bytes) -> bool:
        if not self._has_begun:
            self._has_begun = True
            headers = [(b"content-type", DOWNLOAD.encode()), (b"x-accel-buffering", b"no")]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
        try:
            async with asyncio.timeout(_STALLED_SECONDS):
                await send({"type": "http.response.body", "body": piece, "more_body": True})
        except TimeoutError:
            return False
        return True
