"""A route for each verb of the client, built from its declaration."""

from collections.abc import Sequence
from inspect import Parameter, Signature
from typing import Annotated, Any, TypeVar, get_args, get_origin

from fastapi import Query

from headrace.client.async_client import AsyncClient
from headrace.client.declaration import VerbGroup, routes_of
from headrace.client.http.bodies import Page
from headrace.client.http.routes import Route, Sent
from headrace_console.api.routing import route
from headrace_console.authorization import Client
from headrace_model.errors import UsageError

Item = TypeVar("Item")

Limit = Annotated[int, Query(ge=1, le=1000, description="How many a page.")]
Cursor = Annotated[str | None, Query(description="The `next` of the page before.")]
_PAGE = 100


def add_routes(verbs: type[VerbGroup]) -> None:
    for each in routes_of(verbs):
        route(each.method, each.path, each.role, all_projects=each.all_projects)(_endpoint(each))


def _endpoint(verb: Route) -> Any:
    async def endpoint(client: AsyncClient, **given: Any) -> Any:
        arguments = {
            name: sent.decode(_value(verb, name, given)) for name, sent in verb.fields.items()
        }
        if verb.is_paged_by_id:
            paging = {"limit": given["limit"] + 1, "before": given["cursor"]}
            return _page_by_id(await verb.function(client, **arguments, **paging), given["limit"])
        result = await verb.function(client, **arguments)
        if verb.paged:
            return _page_by_position(result, given["limit"], given["cursor"])
        return verb.answer(result) if verb.answer else result

    endpoint.__name__, endpoint.__doc__ = verb.operation, verb.function.__doc__
    endpoint.__signature__ = _signature(verb)  # type: ignore[attr-defined]
    return endpoint


def _value(verb: Route, name: str, given: dict[str, Any]) -> Any:
    if name not in verb.body_fields:
        return given[verb.fields[name].query or name]
    return given["body"] if name == verb.whole_body else getattr(given["body"], name)


def _signature(verb: Route) -> Signature:
    """As a hand-written endpoint would have it."""
    parameters = [_parameter("client", Client)]
    for name, sent in verb.fields.items():
        if sent.query:
            parameters.append(_parameter(sent.query, _in_query(sent), sent.default))
        elif verb.is_in_path(name):
            parameters.append(_parameter(name, sent.type))
    if verb.paged:
        parameters += [_parameter("limit", Limit, _PAGE), _parameter("cursor", Cursor, None)]
    if verb.body_type:
        parameters.append(_parameter("body", verb.body_type))
    return Signature(parameters, return_annotation=verb.answer_type)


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
