"""Checks each request's Host, Origin and size, and adds security headers to each response."""

import re
from collections.abc import Collection

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from headrace_console.error_responses import problem
from headrace_console.hooks.route import is_for_hook
from headrace_events.config.loopback import LOOPBACK
from headrace_model.limits import BUNDLE_BYTES, MIB, WEBHOOK_BYTES, describe_size

BODY_BYTES = MIB
# A bundle as base64, and the specs.
_LARGER_BODIES = {"/api/deployments": 2 * BUNDLE_BYTES}
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::\d{1,5})?")
_SECURITY_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


class RequestChecks:
    def __init__(self, app: ASGIApp, hosts: Collection[str]) -> None:
        self._app = app
        self._hosts = {*LOOPBACK, *(name_in(host) or host for host in hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        usual = WEBHOOK_BYTES if is_for_hook(scope) else BODY_BYTES
        limit, received = _LARGER_BODIES.get(scope["path"], usual), 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            if (received := received + len(message.get("body", b""))) > limit:
                raise HTTPException(413, _too_large(limit))
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_SECURITY_HEADERS)
                is_static = scope["path"].startswith("/static/")
                headers.setdefault("cache-control", "no-cache" if is_static else "no-store")
            await send(message)

        answer = self._refusal(scope, limit) or self._app
        await answer(scope, receive_within_limit, send_with_headers)

    def _refusal(self, scope: Scope, limit: int) -> Response | None:
        headers = Headers(scope=scope)
        # Host and Origin are checked for the sake of browsers. A hook trusts only a signature.
        if not is_for_hook(scope) and (refusal := self._refusal_of_site(scope, headers)):
            return refusal
        if int(headers.get("content-length", 0)) > limit:
            return problem(413, _too_large(limit))
        return None

    def _refusal_of_site(self, scope: Scope, headers: Headers) -> Response | None:
        host = headers.get("host", "").lower()
        # A name that someone else controls can be pointed at this address. The address cannot.
        if name_in(host) not in (*self._hosts, scope["server"][0]):
            return problem(
                403, f"The console does not answer to {host!r}. Add it to HEADRACE_CONSOLE_HOSTS."
            )
        if _is_from_elsewhere(scope["method"], headers, host):
            return problem(403, "The console refuses requests from pages of another origin.")
        return None


def name_in(host: str) -> str | None:
    """Without the port."""
    match = _HOST.fullmatch(host.lower())
    return (match[1] or match[2]) if match else None


def _is_from_elsewhere(method: str, headers: Headers, host: str) -> bool:
    if (origin := headers.get("origin")) is not None:
        return origin.lower() not in (f"http://{host}", f"https://{host}")
    is_link = method == "GET" and headers.get("sec-fetch-dest") == "document"
    return headers.get("sec-fetch-site") in ("cross-site", "same-site") and not is_link


def _too_large(limit: int) -> str:
    return f"The body is past the limit of {describe_size(limit)}."
