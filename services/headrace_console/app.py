"""Puts the console together."""

from collections.abc import Awaitable, Callable, Collection
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from starlette.staticfiles import StaticFiles

from headrace.history.local_copy import History
from headrace_console import api, authentication, error_responses, pages
from headrace_console.api.idempotency import IdempotencyKeys
from headrace_console.api.routing import checked_input, describe
from headrace_console.authorization import TokenLookup, UnlimitedViewer, Viewer
from headrace_console.bus_follower import Follower
from headrace_console.hooks import route as hooks
from headrace_console.hooks.deployed_hooks import DeployedHooks
from headrace_console.pages.page_request import not_found
from headrace_console.pages.quick_queries import QuickQueries
from headrace_console.request_checks import RequestChecks
from headrace_console.sign_on import routes as sign_on
from headrace_console.sign_on.sessions import digest_of_rules
from headrace_events.installation.installation import Installation

if TYPE_CHECKING:
    from headrace_console.sign_on.provider import Provider

# For a path such as /healthz: the status, the body and its type.
Probe = Callable[[str], Awaitable[tuple[int, bytes, str]]]


def create_app(
    installation: Installation,
    history: History,
    link_token: str | None,
    hosts: Collection[str] = (),
    probe: Probe | None = None,
    provider: "Provider | None" = None,
) -> FastAPI:
    """`link_token` is an admin's, and `hosts` are the names to answer to beside loopback's."""
    app = FastAPI(
        openapi_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False},  # URLs may hold a token
    )
    app.state.installation = installation
    app.state.provider = provider
    rules = digest_of_rules(installation.settings) if provider else None
    app.state.tokens = TokenLookup(installation, history, link_token, rules)
    app.state.follower = Follower(installation)
    app.state.hooks = DeployedHooks(installation, history)
    app.state.idempotency_keys = IdempotencyKeys(installation)
    app.state.quick_queries = QuickQueries()
    for kind in error_responses.HANDLED:
        app.add_exception_handler(kind, error_responses.to_response)
    app.add_exception_handler(404, not_found)
    app.add_middleware(authentication.TokenCheck, tokens=app.state.tokens)
    app.add_middleware(RequestChecks, hosts=hosts)  # the last one added is the first to be passed
    document = cache(describe)

    @app.get("/api/openapi.json", response_model=None, dependencies=[Depends(checked_input())])
    async def openapi(_: Viewer) -> object:
        return document()

    if probe:
        app.include_router(_monitoring(probe))
    app.include_router(authentication.router)
    app.include_router(sign_on.router)
    app.include_router(hooks.router)
    app.include_router(api.router)
    app.mount("/static", StaticFiles(directory=Path(pages.__file__).with_name("static")), "static")
    app.include_router(pages.router)
    return app


def _monitoring(probe: Probe) -> APIRouter:
    router = APIRouter()

    @router.get("/healthz")
    @router.get("/livez")
    async def answer(request: Request) -> Response:
        status, body, content_type = await probe(request.scope["path"])
        return Response(body, status, media_type=content_type)

    @router.get("/metrics")
    @router.get("/queues/{name}")
    async def answer_with_token(request: Request, _: UnlimitedViewer) -> Response:
        return await answer(request)

    return router
