"""Who answers the requests that Airflow would send to its API server."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

from headrace_model.errors import UsageError


class Answer(NamedTuple):
    """The name of one of Airflow's response types, and its fields."""

    type: str
    fields: Mapping[str, Any]


class Answerer(Protocol):
    def answer(self, request: Any) -> Answer | None: ...


NOT_FOUND = Answer("ErrorResponse", {})
_for_process: list[Answerer] = []  # the innermost last
_for_context = ContextVar[Answerer]("answerer")


def answer(request: Any) -> Answer | None:
    if not (answerer := _for_context.get(_for_process[-1] if _for_process else None)):
        raise UsageError(f"Airflow's {request.type} works only inside a running task.")
    return answerer.answer(request)


@contextmanager
def given_by(answerer: Answerer) -> Iterator[None]:
    """To every thread of this process."""
    _for_process.append(answerer)
    try:
        yield
    finally:
        _for_process.pop()


def give_in_this_thread(answerer: Answerer) -> None:
    """For a trigger, which shares its process."""
    _for_context.set(answerer)
