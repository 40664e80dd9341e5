"""A task that does nothing."""

from typing import Any

from headrace.extending import Call, Completion, add_task


def empty(name: str | None = None, **options: Any) -> Any:
    """A node that does nothing, to join or fan out edges."""
    return add_task("empty", name=name, **options)


def execute(call: Call) -> Completion:
    return Completion()
