"""Waits until an HTTP endpoint gives the expected answer."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from headrace.extending import Call, Completion, Task, add_sensor, without_none
from headrace.kinds.http import request
from headrace.templating.pieces import as_text
from headrace_model.bindings import List
from headrace_model.durations import Duration
from headrace_model.errors import DefinitionError, HeadraceError

_NOT_ALLOWED = (401, 403)  # no wait would cure these
_ACCEPTED = 202  # the work has begun, and is not done


def wait_for_http(
    url: Any,
    method: str | None = None,
    *,
    containing: Any = None,
    query: request.Fields = None,
    headers: request.Fields = None,
    auth: tuple[Any, Any] | None = None,
    json: Any = None,
    expect: int | Sequence[int] = (),
    keep_body: bool = True,
    silence: Duration = "30s",
    **options: Any,
) -> Any:
    """Poll until a request succeeds, with a body `containing` this text or these JSON fields."""
    inputs = without_none(
        url=url, query=query, headers=headers, auth=auth, json=json, containing=containing
    )
    method = method or ("GET" if json is None else "POST")
    config = request.config_of(method, expect, keep_body, silence)
    return add_sensor("http_sensor", inputs, config, called="wait_for_http", **options)


def validate(task: Task, root: Path) -> None:
    request.validate(task, root)
    if isinstance(task.inputs.get("containing"), List):
        raise DefinitionError('containing= is text, or a dict such as {"state": "done"}.')


def execute(call: Call) -> Completion:
    from headrace.connections.web import NoResponse

    wanted = call.input("containing")
    try:
        with request.sending(call) as response:
            if not request.is_expected(response, call):
                if response.status_code in _NOT_ALLOWED:
                    raise HeadraceError(request.describe_response(response))
                return call.not_yet(request.describe_response(response))
            is_described = call.task.config["expect"] or "containing" in call.task.inputs
            if response.status_code == _ACCEPTED and not is_described:
                return call.not_yet(request.describe_response(response))
            keeps = call.task.config["keep_body"]
            body = request.body_of(response) if keeps or wanted is not None else Completion()
    except NoResponse as error:
        return call.not_yet(str(error))
    if "containing" not in call.task.inputs or _contains(body.result, wanted):
        return body if keeps else Completion()
    return call.not_yet(body.result_error or f"The answer is {body.result!r:.200}.")


def _contains(body: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict):
        return _has_fields(body, wanted)
    return body is not None and as_text(wanted) in as_text(body)


def _has_fields(data: Any, wanted: Any) -> bool:
    if not isinstance(wanted, dict):
        return bool(data == wanted)
    return isinstance(data, dict) and all(
        key in data and _has_fields(data[key], value) for key, value in wanted.items()
    )
