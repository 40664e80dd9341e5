"""Requires a token or a session. A program sends a header, and a browser a cookie."""

from urllib.parse import parse_qs, quote, unquote, urlencode

from fastapi import APIRouter, Request, Response
from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from headrace.client.audit import acting_as
from headrace_console import cookies
from headrace_console.authorization import Caller, TokenLookup
from headrace_console.error_responses import problem, status_of
from headrace_console.hooks.route import is_for_hook
from headrace_console.sign_in_page import CALLBACK, CHALLENGE, START, local_address, sign_in_page
from headrace_console.sign_on import sessions
from headrace_model.errors import HeadraceError

_OPEN_PATHS = ("/healthz", "/livez", "/sign-in", "/sign-out", START, CALLBACK)
_NOT_VALID = "That token is unknown or revoked. A sign-in link ends with the process that gave it."
_ENDED = "Your session has ended. Sign in again."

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
        if scheme.lower() == "bearer":
            caller, reason = await self._tokens.identify(secret.strip()), _NOT_VALID
        else:
            secret = request.cookies.get(cookies.name(request), "")
            caller = await _caller_in_cookie(request)
            reason = _ENDED if request.app.state.provider else _NOT_VALID
        if caller:
            request.state.caller = caller
            acting_as.set(caller.name if caller.session else f"token {caller.name}")
            return None
        if is_for_a_person(request):
            return sign_in_page(request, _address_without_token(request), reason if secret else "")
        missing = "Send a token, as in `Authorization: Bearer TOKEN`, or set HEADRACE_TOKEN."
        return problem(401, reason if secret else missing, CHALLENGE)


async def _caller_in_cookie(request: Request) -> Caller | None:
    tokens: TokenLookup = request.app.state.tokens
    secret = request.cookies.get(cookies.name(request), "")
    project = unquote(request.cookies.get(cookies.name_for_project(request), ""))
    return await tokens.identify_browser(secret, project or None)


def is_for_a_person(request: Request) -> bool:
    return _is_page(request) and "text/html" in request.headers.get("accept", "")


def _is_page(request: Request) -> bool:
    return request.method == "GET" and not request.scope["path"].startswith("/api/")


@router.get("/sign-in")
async def ask_for_token(request: Request, again: str = "") -> Response:
    return sign_in_page(request, "/", "", status=200, asks_again=bool(again))


@router.post("/sign-in")
async def sign_in(request: Request) -> Response:
    fields = parse_qs((await request.body()).decode(errors="replace"))
    after = local_address(fields.get("next", ["/"])[0])
    return await _sign_in_with(request, fields.get("token", [""])[0].strip(), after)


@router.post("/sign-out")
async def sign_out(request: Request) -> Response:
    """The provider may still know the browser, so it is told to ask who signs in next."""
    response: Response = RedirectResponse("/sign-in", 303)
    try:
        caller = await _caller_in_cookie(request) if request.app.state.provider else None
        if caller and caller.session:
            await sessions.end(request.app.state.installation, caller.session)
            response = RedirectResponse("/sign-in?again=1", 303)
    except HeadraceError as error:
        warning = f"This browser is signed out, but its session could not be ended. {error}"
        response = sign_in_page(request, "/", warning, status_of(error), asks_again=True)
    response.delete_cookie(cookies.name(request))
    return response


async def _sign_in_with(request: Request, secret: str, after: str) -> Response:
    """The redirect takes the token out of the address bar."""
    if await request.app.state.tokens.identify(secret) is None:
        return sign_in_page(request, after, _NOT_VALID)
    response, is_secure = RedirectResponse(after, 303), cookies.is_behind_tls(request)
    cookies.put(response, cookies.name(request), secret, cookies.SECONDS, is_secure=is_secure)
    return response


def _address_without_token(request: Request) -> str:
    query = [each for each in request.query_params.multi_items() if each[0] != "token"]
    return local_address(f"{quote(request.scope['path'])}?{urlencode(query)}")
