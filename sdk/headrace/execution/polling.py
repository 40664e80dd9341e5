"""What a polled trigger source is given, what it yields, and how it is found by name.

A source is a module, listed in BUILT_IN_SOURCES or in the entry points `headrace.sources`, with:

    poll(asked: Poll) -> Iterable[Found | Passed | Postponed]    in the trigger service
    validate(config: dict) -> None                               optional; at load time
"""

import operator
from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple

from headrace.plugins import load_plugin

BUILT_IN_SOURCES = {
    "table_update": "headrace.sources.tables.polling",
}


class Poll(NamedTuple):
    config: dict[str, Any]
    cursor: Any  # that of the last item accepted, or None at first
    since: datetime  # when the workflow was first deployed with this trigger
    secret: str | None = None  # the value of the one that the trigger names
    fired_at: datetime | None = None  # when the last event was accepted
    # `reuse(connect)` calls `connect` once, and gives every later poll the same connection.
    reuse: Callable[[Callable[[], Any]], Any] = operator.call


class Found(NamedTuple):
    """An event. Polling from its `cursor` must give all that follows it, and nothing else."""

    cursor: Any
    data: Any = None
    partition: str | None = None


class Passed(NamedTuple):
    """Moves the cursor with no event."""

    cursor: Any


class Postponed(NamedTuple):
    """Ends the poll, and asks for the next one by `until`, as during a quiet period.

    The next poll gets this cursor. It is never stored, so after a restart it gets the stored one.
    """

    cursor: Any
    until: datetime


def find_source(kind: str) -> Any:
    return load_plugin(kind, BUILT_IN_SOURCES, "headrace.sources", "trigger source", needs="poll")
