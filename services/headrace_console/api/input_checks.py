"""Refuses the parts of a request that its operation would ignore."""

import json
from collections import Counter
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

import msgspec
from msgspec.inspect import ListType, StructType, Type, type_info
from starlette.datastructures import QueryParams

from headrace_events.messages.field_names import probably_meant
from headrace_model.errors import UsageError, suggest

_type_info = cache(type_info)


class NoBody(msgspec.Struct):
    """Of an operation that takes none."""


def check_query(query: QueryParams, repeatable: Mapping[str, bool], body: type) -> None:
    """`repeatable` has each parameter that the operation takes."""
    for name in query:
        if name not in repeatable:
            if name in {each.name for each in msgspec.structs.fields(body)}:
                raise UsageError(f"{name!r} goes in the JSON body, not in the query.")
            raise UsageError(f"There is no query parameter {name!r}. {_hint(name, repeatable)}")
        if len(query.getlist(name)) > 1 and not repeatable[name]:
            raise UsageError(f"The query parameter {name!r} is given twice, and takes one value.")


def decode_body(body: bytes, kind: type, parameters: Collection[str]) -> object:
    try:
        text = body.decode("utf-8-sig").strip() or "{}"
        given = json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The body is not valid JSON: {error}.") from None
    for name in parameters if isinstance(given, dict) else ():
        if name in given:
            raise UsageError(f"{name!r} goes in the query, not in the body.")
    _check_fields(given, _type_info(kind), "body")
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise UsageError(f"The body is not a valid {kind.__name__}: {error}.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
        raise UsageError(f"An object in the body has {name!r} twice. Give it once.")
    return fields


def _check_fields(given: object, expected: Type, where: str) -> None:
    if isinstance(expected, ListType) and isinstance(given, list):
        for index, item in enumerate(given):
            _check_fields(item, expected.item_type, f"{where}[{index}]")
    elif isinstance(expected, StructType) and isinstance(given, dict):
        known = {field.name: field.type for field in expected.fields}
        for name, value in given.items():
            if name not in known:
                raise UsageError(f"The {where} cannot have a field {name!r}. {_hint(name, known)}")
            _check_fields(value, known[name], f"{where}.{name}")


def _hint(name: str, known: Collection[str]) -> str:
    if not known:
        return "This operation takes none."
    return suggest(probably_meant(name, known) or name, known)
