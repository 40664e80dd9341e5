"""Recognises secrets that nobody has declared, in what Airflow would store only encrypted."""

import os
import re
from typing import Any

from headrace.airflow import internals
from headrace.airflow.load.unsupported import texts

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
        for text in texts(data)
    )
