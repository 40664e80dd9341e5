"""Sends a browser to the provider, takes it back, and lets a person choose among their roles."""

from html import escape
from typing import TYPE_CHECKING
from urllib.parse import parse_qs, quote

import structlog
from fastapi import APIRouter, Request, Response
from starlette.responses import RedirectResponse

from headrace_console import cookies
from headrace_console.authorization import Viewer
from headrace_console.error_responses import status_of
from headrace_console.sign_in_page import CALLBACK, START, card, local_address, sign_in_page
from headrace_console.sign_on import sessions
from headrace_console.sign_on.login import Login
from headrace_events.config.loopback import is_loopback
from headrace_model.errors import Forbidden, HeadraceError, NotFound, UsageError

if TYPE_CHECKING:
    from headrace_console.sign_on.provider import Provider

_LOGIN_SECONDS = 15 * 60
_NOT_BEGUN_HERE = (
    "This sign-in took too long, is already finished, or began in another browser. Sign in again."
)

router = APIRouter(include_in_schema=False)


@router.get(START)
async def start(request: Request, next: str = "/", again: str = "") -> Response:
    provider, login = _provider(request), Login.new(local_address(next))
    try:
        address = await provider.address_for(login, _callback(request), asks_again=bool(again))
    except HeadraceError as error:
        return _refusal(request, login, error)
    response = RedirectResponse(address, 303)
    name, is_secure = _login_cookie(request, login.state), _is_secure(request)
    cookies.put(response, name, login.cookie, _LOGIN_SECONDS, is_secure=is_secure)
    return response


@router.get(CALLBACK)
async def finish(request: Request, state: str = "", code: str = "", error: str = "") -> Response:
    provider, installation = _provider(request), request.app.state.installation
    name, is_secure = _login_cookie(request, state), _is_secure(request)
    if (login := Login.in_cookie(request.cookies.get(name, ""), state)) is None:
        return sign_in_page(request, "/", _NOT_BEGUN_HERE, 400)
    try:
        if error or not code:
            reason = f"{error or 'no code'} {request.query_params.get('error_description', '')}"
            raise UsageError(f"The provider did not sign you in: {reason.strip()[:300]}")
        claims = await provider.claims_for(login, _callback(request), code)
        secret = await sessions.begin(installation, claims)
    except HeadraceError as failure:
        response = _refusal(request, login, failure)
    else:
        response = RedirectResponse(local_address(login.after), 303)
        seconds = int(installation.settings.oidc_session.total_seconds())
        cookies.put(response, cookies.name(request), secret, seconds, is_secure=is_secure)
    cookies.put(response, name, "", 0, is_secure=is_secure)
    return response


@router.get("/access")
async def offer_grants(caller: Viewer) -> Response:
    buttons = "".join(
        f'<button class="button" name="project" value="{escape(each.project or "")}">'
        f"{escape(str(each))}{'' if each.project else ' of all projects'}</button>"
        for each in caller.grants
    )
    form = f'<form class="fields" method="post" action="/access">{buttons}</form>'
    return card("Choose a role", form)


@router.post("/access")
async def choose_grant(request: Request, _: Viewer) -> Response:
    """The cookie only picks among the grants of the session, so it needs no protection."""
    project = parse_qs((await request.body()).decode(errors="replace")).get("project", [""])[0]
    response, name = RedirectResponse("/", 303), cookies.name_for_project(request)
    cookies.put(response, name, quote(project), cookies.SECONDS, is_secure=_is_secure(request))
    return response


def _provider(request: Request) -> "Provider":
    provider: Provider | None = request.app.state.provider
    if provider is None:
        raise NotFound("This console has no single sign-on. Set oidc_issuer on every console.")
    return provider


def _refusal(request: Request, login: Login, error: HeadraceError) -> Response:
    structlog.get_logger().warning("sign-in failed", error=str(error))
    after, is_refused = local_address(login.after), isinstance(error, Forbidden)
    return sign_in_page(request, after, str(error), status_of(error), asks_again=is_refused)


def _is_secure(request: Request) -> bool:
    """Beyond loopback a session never travels in the clear, even if a proxy omits its header."""
    return cookies.is_behind_tls(request) or not is_loopback(f"//{request.headers['host']}")


def _callback(request: Request) -> str:
    """The Host has been checked against `console_hosts`."""
    return f"{'https' if _is_secure(request) else 'http'}://{request.headers['host']}{CALLBACK}"


def _login_cookie(request: Request, state: str) -> str:
    """One for each tab that signs in. With the prefix, no other host of the domain can set it."""
    return f"{'__Host-' if _is_secure(request) else ''}headrace_login_{state}"
