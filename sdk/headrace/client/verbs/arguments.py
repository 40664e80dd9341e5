"""Types of argument that several verbs take, and how each is sent to a console."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from headrace.client.http.routes import Sent
from headrace.values.passing import flat_params
from headrace_model import limits
from headrace_model.values import to_json


def params_as_json(params: Mapping[str, Any] | None) -> bytes:
    """Not yet checked against the workflow's declarations."""
    given = flat_params(params)
    return to_json(given, "The set of parameters", limits.PARAMS_BYTES)


Params = Annotated[
    Mapping[str, Any] | None,
    Sent(dict[str, Any], lambda params: msgspec.Raw(params_as_json(params)), default={}),
]
Label = Annotated[str, Meta(max_length=4 * limits.NAME_LENGTH)]
