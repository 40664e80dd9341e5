"""A route for each verb of the client, built from its declaration."""

from collections.abc import Sequence
from inspect import Parameter, Signature
from typing import Annotated, Any, TypeVar, get_args, get_origin

from fastapi import Query, Request, Response
from msgspec.structs import asdict

from headrace.client.async_client import AsyncClient
from headrace.client.http.routes import Page, Route, Sent
from headrace.client.verb_decorator import VerbGroup, routes_of
from headrace_console.api.idempotency import IdempotencyKeys, Key
from headrace_console.api.input_checks import NoBody
from headrace_console.api.routing import json_response, route
from headrace_console.authorization import Client
from headrace_model.errors import UsageError

Item = TypeVar("Item")

Limit = Annotated[int, Query(ge=1, le=1000, description="How many a page.")]
Cursor = Annotated[str | None, Query(description="The `next` of the page before.")]
_PAGE = 100
_ANSWERS_WITH_A_SECRET = "create_token"  # which must not be stored for a repeat


def add_routes(verbs: type[VerbGroup]) -> None:
    for verb in routes_of(verbs):
        types: dict[str, Any] = {"body": verb.body_type or NoBody, "answer": verb.answer_type}
        register = route(verb.method, verb.path, verb.role, all_projects=verb.all_projects, **types)
        register(_endpoint(verb))


def _endpoint(verb: Route) -> Any:
    async def endpoint(request: Request, client: AsyncClient, **given: Any) -> Response:
        async def act() -> Response:
            answer = await _call(verb, client, given, request.state.body)
            return Response(status_code=204) if verb.answer_type is None else json_response(answer)

        keys: IdempotencyKeys = request.app.state.idempotency_keys
        key = given.get("idempotency_key")
        return await (keys.once(key, request, act) if key else act())

    endpoint.__name__, endpoint.__doc__ = verb.operation, verb.function.__doc__
    endpoint.__signature__ = _signature(verb)  # type: ignore[attr-defined]
    return endpoint


async def _call(verb: Route, client: AsyncClient, given: dict[str, Any], body: Any) -> Any:
    """`given` has the parameters of the path and the query."""
    given |= {verb.whole_body: body} if verb.whole_body else asdict(body)
    arguments = {name: it.decode(given[it.query or name]) for name, it in verb.fields.items()}
    if verb.is_paged_by_id:
        paging = {"limit": given["limit"] + 1, "before": given["cursor"]}
        return _page_by_id(await verb.function(client, **arguments, **paging), given["limit"])
    result = await verb.function(client, **arguments)
    if verb.paged:
        return _page_by_position(result, given["limit"], given["cursor"])
    return verb.answer(result) if verb.answer else result


def _signature(verb: Route) -> Signature:
    """As a hand-written endpoint would have it."""
    parameters = [_parameter("request", Request), _parameter("client", Client)]
    for name, sent in verb.fields.items():
        if sent.query:
            parameters.append(_parameter(sent.query, _in_query(sent), sent.default))
        elif verb.is_in_path(name):
            parameters.append(_parameter(name, sent.type))
    if verb.paged:
        parameters += [_parameter("limit", Limit, _PAGE), _parameter("cursor", Cursor, None)]
    if verb.method != "GET" and verb.operation != _ANSWERS_WITH_A_SECRET:
        parameters.append(_parameter("idempotency_key", Key, None))
    return Signature(parameters)


def _parameter(name: str, annotation: Any, default: Any = Parameter.empty) -> Parameter:
    return Parameter(name, Parameter.KEYWORD_ONLY, annotation=annotation, default=default)


def _in_query(sent: Sent) -> Any:
    """FastAPI checks the query, and does not read msgspec's constraints."""
    if get_origin(sent.type) is not Annotated:
        return Annotated[sent.type, Query()]
    plain, meta = get_args(sent.type)
    names = ("description", "ge", "gt", "le", "lt", "min_length", "max_length", "pattern")
    return Annotated[plain, Query(**{name: getattr(meta, name) for name in names})]


def _page_by_position(everything: Sequence[Item], limit: int, cursor: str | None) -> Page[Item]:
    """For lists that are short enough to be held whole."""
    if cursor and not (cursor.isascii() and cursor.isdigit() and len(cursor) < 10):
        raise UsageError("That cursor is not the `next` of a page of this list.")
    end = (start := int(cursor or 0)) + limit
    return Page(list(everything[start:end]), str(end) if end < len(everything) else None)


def _page_by_id(one_more: list[Any], limit: int) -> Page[Any]:
    """For lists that grow at their head, where positions would shift."""
    return Page(one_more[:limit], one_more[limit - 1].id if len(one_more) > limit else None)
