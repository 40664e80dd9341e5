"""What a plug-in's trigger source is asked, and what it yields. A source is a module with:

    poll(asked: Poll) -> Iterable[Found | Passed]    in a process of the trigger service
    validate(config: dict) -> None                   optional; at load time

It is an entry point in the group `headrace.sources`.
"""

from datetime import datetime
from typing import Any, NamedTuple

from headrace.plugins import load_plugin


class Poll(NamedTuple):
    config: dict[str, Any]
    cursor: Any  # that of the last item accepted, or None at first
    since: datetime  # when the workflow was first deployed with this trigger
    secret: str | None = None  # the value of the one that the trigger names


class Found(NamedTuple):
    """An event. Polling from its `cursor` must give all that follows it, and nothing else."""

    cursor: Any
    data: Any = None
    partition: str | None = None


class Passed(NamedTuple):
    """Moves the cursor with no event."""

    cursor: Any


def find_source(kind: str) -> Any:
    return load_plugin("headrace.sources", "trigger source", kind, needs="poll")
