"""Routes that take and give the client's own structs, and describe them to OpenAPI."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from importlib.metadata import version
from typing import Any, TypeVar, get_args, get_origin

import msgspec
from fastapi import APIRouter, Depends, Request, Response
from fastapi.dependencies.utils import get_dependant
from fastapi.openapi.utils import get_openapi
from starlette.requests import ClientDisconnect
from starlette.responses import StreamingResponse

from headrace.client.http.routes import Problem
from headrace_console.api.input_checks import NoBody, check_query, decode_body
from headrace_console.authorization import requires
from headrace_events.installation.tokens import Role
from headrace_model.errors import UsageError

Endpoint = TypeVar("Endpoint", bound=Callable[..., Awaitable[Response]])

DOWNLOAD = "application/octet-stream"
_REFERENCE = "#/components/schemas/{name}"
_SERVER_EVENT = {
    "type": "object",
    "properties": {name: {"type": "string"} for name in ("event", "id", "data")},
}
_DESCRIPTION = "Everything that the command line does. Each operation names the role that it takes."

router = APIRouter(prefix="/api")
# Each schema that is still to be filled in, and the type that it is of.
_described: list[tuple[dict[str, Any], Any]] = []


def route(
    method: str,
    path: str,
    role: Role = "viewer",
    *,
    all_projects: bool = False,
    body: type = NoBody,
    answer: Any = StreamingResponse,
) -> Callable[[Endpoint], Endpoint]:
    """`body` and `answer` are the types of the JSON. The body is put in `request.state.body`."""
    status, described = (204 if answer is None else 200), dict[str, Any]()
    described["responses"] = {str(status): _answer(answer), "default": _answer(Problem)}
    if body is not NoBody:
        is_required = any(each.required for each in msgspec.structs.fields(body))
        described["requestBody"] = {"required": is_required, "content": _json(body)}
    check_role = requires(role, all_projects)

    def register(endpoint: Endpoint) -> Endpoint:
        check_input = checked_input(body, _query_parameters(endpoint, path))
        router.add_api_route(
            path,
            endpoint,
            methods=[method],
            operation_id=endpoint.__name__,
            description=f"{inspect.getdoc(endpoint)}\n\n{check_role.__doc__}",
            dependencies=[Depends(check_role), Depends(check_input)],
            status_code=status,
            response_class=Response,
            responses={"default": {"description": "Refused"}},
            openapi_extra=described,
        )
        return endpoint

    return register


def checked_input(
    kind: type = NoBody, repeatable: Mapping[str, bool] = {}
) -> Callable[[Request], Awaitable[None]]:
    """A dependency that checks the query, and decodes the body."""

    async def check(request: Request) -> None:
        check_query(request.query_params, repeatable, kind)
        try:
            request.state.body = decode_body(await request.body(), kind, repeatable)
        except ClientDisconnect:
            raise UsageError("The body was cut short.") from None

    return check


def _query_parameters(endpoint: Callable[..., Any], path: str) -> dict[str, bool]:
    """Those that the endpoint takes, and whether each is a list."""
    return {
        each.alias: any(get_origin(kind) is list for kind in get_args(each.field_info.annotation))
        for each in get_dependant(path=path, call=endpoint).query_params
    }


def json_response(answer: object) -> Response:
    return Response(msgspec.json.encode(answer), media_type="application/json")


def _answer(answer_type: Any) -> dict[str, Any]:
    if answer_type is StreamingResponse:
        return {"content": {"text/event-stream": {"schema": _SERVER_EVENT}}}
    if answer_type is bytes:
        return {"content": {DOWNLOAD: {"schema": {"type": "string", "format": "binary"}}}}
    return {} if answer_type is None else {"content": _json(answer_type)}


def _json(kind: Any) -> dict[str, Any]:
    _described.append((schema := dict[str, Any](), kind))
    return {"application/json": {"schema": schema}}


def describe() -> dict[str, Any]:
    """The OpenAPI document."""
    kinds = [kind for _, kind in _described]
    schemas, components = msgspec.json.schema_components(kinds, ref_template=_REFERENCE)
    for (blank, _), schema in zip(_described, schemas, strict=True):
        blank.update(schema)
    document = get_openapi(
        title="Headrace",
        version=version("headrace"),
        description=_DESCRIPTION,
        routes=router.routes,
    )
    bearer = {"token": {"type": "http", "scheme": "bearer"}}
    document["components"] = {"schemas": components, "securitySchemes": bearer}
    return document | {"security": [{"token": []}]}
