"""Types of argument that several verbs take, and how each is sent to a console."""

from collections.abc import Mapping
from datetime import date
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from headrace.client.http.routes import Sent
from headrace_model import limits
from headrace_model.values import to_json


def params_as_json(params: Mapping[str, Any] | None) -> bytes:
    """Not yet checked against the workflow's declarations."""
    given = _dates_as_text(dict(params or {}))
    return to_json(given, "The set of parameters", limits.PARAMS_BYTES)


def _dates_as_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _dates_as_text(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_dates_as_text, value))
    return value.isoformat() if isinstance(value, date) else value


Params = Annotated[
    Mapping[str, Any] | None,
    Sent(dict[str, Any], lambda params: msgspec.Raw(params_as_json(params)), default={}),
]
Label = Annotated[str, Meta(max_length=4 * limits.NAME_LENGTH)]
