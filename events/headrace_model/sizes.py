"""Amounts of memory as users write them."""

import re

from headrace_model.errors import BadValue
from headrace_model.limits import MIB

_AMOUNT = re.compile(r"\s*(\d{1,9}(?:\.\d+)?)\s*([kmgt])(i?b?)\s*", re.IGNORECASE)
_LEAST = 16 * MIB  # a worker needs about this much before it runs a task


def parse_memory(value: object) -> int:
    """In bytes. Only kB, MB, GB and TB are powers of ten, so "2g" is what it is to Docker."""
    size = value if isinstance(value, int) else 0
    if isinstance(value, str) and (match := _AMOUNT.fullmatch(value)):
        base = 1000 if match[3].lower() == "b" else 1024
        size = int(float(match[1]) * base ** (1 + "kmgt".index(match[2].lower())))
    if size < _LEAST:
        raise BadValue(
            f"{value!r} is not an amount of memory of at least 16 MiB. "
            "Write it with a unit, as in '512MiB' or '2GiB'."
        )
    return size
