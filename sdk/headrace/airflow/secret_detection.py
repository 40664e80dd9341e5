"""Recognises undeclared secrets, in data that Airflow would encrypt before storing it."""

import os
import re
from collections.abc import Iterator
from typing import Any

from headrace.airflow import internals

_SHORTEST = 8  # a shorter value, such as that of TOKEN_TTL, would be found in anything
_CREDENTIAL = re.compile(
    r"://[^/@\s:]*:[^/@\s]+@"  # a URL with a password
    r"|\b(?:Bearer|Basic) [\w.~+/=-]{8}"
    r"|PRIVATE KEY-----"
    r"|(?i:(?:password|pwd|secret|token|api.?key|signature|\bsig)=[^&;\s])"  # as in a query
)


def may_hold_secret(data: Any) -> bool:
    if internals.looks_sensitive(data):
        return True
    in_environment = [
        value
        for name, value in os.environ.items()
        if len(value) >= _SHORTEST and internals.looks_sensitive({name: value})
    ]
    return any(
        _CREDENTIAL.search(text) or any(value in text for value in in_environment)
        for text in strings_in(data)
    )


def strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from strings_in(each)
