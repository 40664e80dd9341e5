"""What history's queries have in common."""

from collections.abc import Callable, Collection
from typing import Any

import msgspec

# Runs a SELECT with its arguments, on the tables as the caller's project sees them.
Rows = Callable[..., list[Any]]

# After `IN`, it takes any number of values as the one argument that `json_list` makes.
JSON_LIST = "(SELECT value FROM json_each(?))"

# Of runs. It is the test of a partial index, which SQLite uses only for a query that repeats it.
IS_ACTIVE = "state IN ('queued', 'running')"


class Queries:
    def __init__(self, rows: Rows) -> None:
        self._rows = rows


def json_list(values: Collection[str] | Collection[int]) -> str:
    return msgspec.json.encode(list(values)).decode()
