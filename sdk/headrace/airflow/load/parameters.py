"""An Airflow Param as a parameter. Its whole JSON schema is checked later, by Airflow."""

import json
from collections.abc import Mapping
from typing import Any

from msgspec import UNSET

from headrace.airflow import internals
from headrace_model.params import Kind, Parameter, ParamType

_KINDS: dict[str, Kind] = {
    "string": "str",
    "integer": "int",
    "boolean": "bool",
    "array": "list",
    "object": "dict",
}


def parameter_of(name: str, value: Any, schema: Mapping[str, Any]) -> Parameter:
    value = internals.if_set(value, UNSET)
    default = value if value is UNSET else json.loads(json.dumps(value))
    types = schema.get("type") or []
    types = {types} if isinstance(types, str) else set(types)
    named = types - {"null"}
    kind = _KINDS.get(named.pop(), "json") if len(named) == 1 else "json"
    if not types and isinstance(default, str):
        kind = "any"
    if default is None and types and "null" not in types:
        default = UNSET
    return Parameter(name, ParamType(kind, optional="null" in types), default)
