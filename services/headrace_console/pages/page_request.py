"""One request for a page: who asks, what they may see, and how the page is rendered."""

import time
from collections.abc import Callable, Coroutine
from functools import cached_property, partial
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from fastapi.routing import APIRoute

from headrace.client.async_client import AsyncClient
from headrace.client.bus.backend import BusBackend, Connection
from headrace.client.settings import ClientSettings
from headrace.history.local_copy import History
from headrace_console.authentication import is_for_a_person
from headrace_console.authorization import Caller, Viewer
from headrace_console.error_responses import describe_invalid, status_of, to_response
from headrace_console.pages.quick_queries import QuickQueries
from headrace_console.pages.rendering import templates
from headrace_console.pages.views.links import url
from headrace_console.wording import refusal_for_a_page
from headrace_events import topics
from headrace_events.installation.catalog import Deployed
from headrace_events.installation.installation import Installation
from headrace_events.messages.replies import DispatchState, TriggerState
from headrace_model.errors import HeadraceError

_HEADLINES = {
    400: "That cannot be shown",
    403: "Your token does not allow this",
    404: "Not found",
    503: "Headrace cannot be reached",
}


class PageRequest:
    def __init__(self, http: Request) -> None:
        self.http = http
        self.caller: Caller = http.state.caller
        self.installation: Installation = http.app.state.installation
        self.history: History = self.caller.history
        self.client = AsyncClient.over(self.installation, self.history)
        self.can_operate = self.caller.may("operator")
        self.sees_all = self.caller.project is None
        self.now = time.time()
        self._quick: QuickQueries = http.app.state.quick_queries
        self._bus = BusBackend(ClientSettings(), Connection(self.installation, self.history))

    @cached_property
    def deployed(self) -> dict[str, Deployed]:
        return self.history.deployed()

    async def catch_up_on_tasks(self, workflow: str, *, briefly: bool = False) -> None:
        """With `briefly`, if there is much to read, the rest is read in the background."""
        partition = self.installation.partition_for(topics.TASK_STATUS, workflow)
        catch_up = partial(self.history.catch_up_on, [partition])
        await (self._quick.ask(partition, catch_up) if briefly else catch_up())
        self.now = time.time()

    async def catch_up_on_all_tasks(self) -> None:
        """If there is much to read, the rest is read in the background."""
        await self._quick.ask("tasks", partial(self.history.catch_up, topics.TASK_STATUS))

    async def triggers(self) -> dict[str, TriggerState] | None:
        return await self._quick.ask(("triggers", self.caller.project), self._bus.trigger_states)

    async def trigger(self, workflow: str) -> TriggerState | None:
        return await self._quick.ask(
            ("trigger", workflow), partial(self._bus.trigger_state, workflow)
        )

    async def dispatch(self) -> DispatchState | None:
        return await self._quick.ask(("dispatch", self.caller.project), self.client.queues)

    def is_at(self, path: str) -> bool:
        return self._path == path

    def link(self, **changes: object) -> str:
        """This page, with some of its query changed. None takes a part out."""
        return url(self._path, **self._query | changes)

    @cached_property
    def _path(self) -> str:
        return quote(self.http.scope["path"])

    @cached_property
    def _query(self) -> dict[str, object]:
        return {name: self.http.query_params.getlist(name) for name in self.http.query_params}

    def render(
        self,
        template: str,
        *,
        workflow: str | None = None,
        is_live: bool = True,
        status: int = 200,
        **context: Any,
    ) -> Response:
        """With a `workflow`, the page is fetched again only on that one's changes."""
        follows = url("/api/changes", workflow=workflow) if is_live else ""
        html = templates.get_template(template).render(context, request=self, follows=follows)
        return HTMLResponse(html, status)


async def _page_request(http: Request, caller: Viewer) -> PageRequest:
    await caller.history.catch_up(topics.ACTIONS, topics.RUN_STATUS, topics.DEPLOYMENTS)
    return PageRequest(http)


CurrentRequest = Annotated[PageRequest, Depends(_page_request)]


class PageRoute(APIRoute):
    """Shows an error as a live page, so that a run which is not known yet appears by itself."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_or_explain(request: Request) -> Response:
            try:
                return await handle(request)
            except HeadraceError as error:
                status, message = status_of(error), refusal_for_a_page(str(error))
                if status == 404 and request.state.caller.project is not None:
                    message = request.state.caller.with_role_hint(message)
            except RequestValidationError as error:
                status, message = 400, f"The address is not valid. {describe_invalid(error)}"
            return _problem_page(request, status, message)

        return handle_or_explain


async def not_found(request: Request, error: Exception) -> Response:
    """For an address that no route has. A program gets JSON, and a person a page."""
    is_signed_in = hasattr(request.state, "caller")  # a static file needs no token
    if is_signed_in and is_for_a_person(request):
        return _problem_page(request, 404, "The console has no page at this address.")
    return await to_response(request, error)


def _problem_page(request: Request, status: int, message: str) -> Response:
    return PageRequest(request).render(
        "problem.html", status=status, headline=_HEADLINES[status], message=message
    )
