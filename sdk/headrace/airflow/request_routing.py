"""Passes a request for Airflow's API server to its handler: the loader's, or a task's."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from headrace_model.errors import UsageError


class Response(NamedTuple):
    """The name of one of Airflow's response types, and its fields."""

    type: str
    fields: Mapping[str, Any]


Handler = Callable[[Any], Response | None]
NOT_FOUND = Response("ErrorResponse", {})
_for_process: list[Handler] = []  # the innermost last
_for_context = ContextVar[Handler]("handler")


def variable_response(key: str, value: Any) -> Response:
    text = value if isinstance(value, str) else json.dumps(value)
    return Response("VariableResult", {"key": key, "value": text})


def current_handler() -> Handler:
    return _for_context.get(None) or _for_process[-1]


def handle(request: Any) -> Response | None:
    if not (handler := _for_context.get(_for_process[-1] if _for_process else None)):
        raise UsageError(f"Airflow's {request.type} works only inside a running task.")
    return handler(request)


@contextmanager
def handled_by(handler: Handler) -> Iterator[None]:
    """For every thread of this process."""
    _for_process.append(handler)
    try:
        yield
    finally:
        _for_process.pop()


def handle_in_this_thread(handler: Handler) -> None:
    """For a trigger, which shares its process."""
    _for_context.set(handler)
