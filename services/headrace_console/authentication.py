"""Requires a token. A program sends it as a header, and a browser keeps it in a cookie."""

from html import escape
from importlib import resources
from urllib.parse import parse_qs, quote, urlencode

from fastapi import APIRouter, Request, Response
from starlette.responses import HTMLResponse, RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from headrace.client.audit import acting_as
from headrace_console.authorization import TokenLookup
from headrace_console.error_responses import problem, status_of
from headrace_console.hooks.route import is_for_hook
from headrace_model.errors import HeadraceError

_OPEN_PATHS = ("/healthz", "/livez", "/sign-in", "/sign-out")
_COOKIE_SECONDS = 30 * 24 * 3600
_CHALLENGE = {"www-authenticate": "Bearer"}
_NOT_VALID = "That token is unknown or revoked. A sign-in link ends with the process that gave it."
_FORM = resources.files("headrace_console").joinpath("sign_in.html").read_text("utf-8")

router = APIRouter(include_in_schema=False)


class TokenCheck:
    """Middleware, so that no route can be left open by mistake."""

    def __init__(self, app: ASGIApp, tokens: TokenLookup) -> None:
        self._app = app
        self._tokens = tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_open = scope["path"] in _OPEN_PATHS or scope["path"].startswith("/static/")
        try:
            answer = None if is_open or is_for_hook(scope) else await self._refusal(Request(scope))
        except HeadraceError as error:
            answer = problem(status_of(error), str(error))
        await (answer or self._app)(scope, receive, send)

    async def _refusal(self, request: Request) -> Response | None:
        if _is_page(request) and (secret := request.query_params.get("token")):
            return await _sign_in_with(request, secret, _address_without_token(request))
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            secret = request.cookies.get(_cookie_name(request), "")
        if secret and (caller := await self._tokens.identify(secret.strip())):
            request.state.caller = caller
            acting_as.set(f"token {caller.name}")
            return None
        if is_for_a_person(request):
            return _form(_address_without_token(request), _NOT_VALID if secret else "")
        missing = "Send a token, as in `Authorization: Bearer TOKEN`, or set HEADRACE_TOKEN."
        return problem(401, _NOT_VALID if secret else missing, _CHALLENGE)


def is_for_a_person(request: Request) -> bool:
    return _is_page(request) and "text/html" in request.headers.get("accept", "")


def _is_page(request: Request) -> bool:
    return request.method == "GET" and not request.scope["path"].startswith("/api/")


@router.get("/sign-in")
async def ask_for_token() -> Response:
    return _form("/", "", status=200)


@router.post("/sign-in")
async def sign_in(request: Request) -> Response:
    fields = parse_qs((await request.body()).decode(errors="replace"))
    path, _, query = fields.get("next", ["/"])[0].partition("?")
    after = _local(quote(path, safe="/%"), query)
    return await _sign_in_with(request, fields.get("token", [""])[0].strip(), after)


@router.post("/sign-out")
async def sign_out(request: Request) -> Response:
    response = RedirectResponse("/sign-in", 303)
    response.delete_cookie(_cookie_name(request))
    return response


async def _sign_in_with(request: Request, secret: str, after: str) -> Response:
    """The redirect takes the token out of the address bar."""
    if await request.app.state.tokens.identify(secret) is None:
        return _form(after, _NOT_VALID)
    response = RedirectResponse(after, 303)
    response.set_cookie(
        _cookie_name(request),
        secret,
        max_age=_COOKIE_SECONDS,
        secure=request.headers.get("x-forwarded-proto") == "https",
        httponly=True,
        samesite="lax",
    )
    return response


def _form(after: str, error: str, status: int = 401) -> Response:
    page = _FORM.format(next=escape(after), error=escape(error))
    return HTMLResponse(page, status, _CHALLENGE)


def _cookie_name(request: Request) -> str:
    """A browser gives a host's cookies to all its ports, and two consoles may share a host."""
    port = request.headers["host"].rpartition(":")[2]
    return f"headrace_{port}" if port.isdigit() else "headrace"


def _address_without_token(request: Request) -> str:
    query = [each for each in request.query_params.multi_items() if each[0] != "token"]
    return _local(quote(request.scope["path"]), urlencode(query))


def _local(quoted_path: str, query: str) -> str:
    """To a browser, //name is another host."""
    return f"/{quoted_path.lstrip('/')}{'?' if query else ''}{query}"
