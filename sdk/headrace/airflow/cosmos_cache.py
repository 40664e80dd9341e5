"""Keeps what Cosmos caches in Airflow's Variables, such as the output of `dbt ls`, in a file.

It is often too large for a variable. Each runner has its own, and a deploy uses none, as Cosmos
would not notice that the graph depends on an environment variable that has changed.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from headrace.airflow import home, request_routing
from headrace.airflow.request_routing import NOT_FOUND, Handler, Response, variable_response
from headrace_model.names import derive_id


def is_for_cache(request: Any) -> bool:
    is_of_variable = request.type in ("GetVariable", "PutVariable")
    return bool(is_of_variable and request.key.startswith("cosmos_cache__"))


def answer(request: Any, values: dict[str, str]) -> Response | None:
    if request.type == "PutVariable":
        values[request.key] = request.value
        return None
    if request.key in values:
        return variable_response(request.key, values[request.key])
    return NOT_FOUND


@contextmanager
def serving(workflow: str, graph: str) -> Iterator[None]:
    """Around a runner's import. If that fails, or gives the wrong graph, nothing is stored."""
    file, stored = Path(home.cache_folder(), "cosmos", derive_id(workflow)), {}
    with suppress(OSError, ValueError):
        stored = json.loads(file.read_bytes()).get(graph, {})
    values, usual = dict(stored), request_routing.current_handler()
    with request_routing.handled_by(_first_from(values, usual)):
        yield
    if values != stored:
        with suppress(OSError):  # the next import is then only slower
            file.parent.mkdir(parents=True, exist_ok=True)
            partial = file.with_suffix(f".{os.getpid()}")
            partial.write_text(json.dumps({graph: values}))
            partial.replace(file)


def _first_from(values: dict[str, str], usual: Handler) -> Handler:
    return lambda request: answer(request, values) if is_for_cache(request) else usual(request)
