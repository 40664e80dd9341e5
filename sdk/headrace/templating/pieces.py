"""A rendered template: the text that its author wrote, kept apart from the values in it."""

from datetime import date
from pathlib import PurePath
from typing import Any, NamedTuple, TypeAlias

import msgspec


class Value(NamedTuple):
    """The value of one `{{ }}`. It is never parsed again, as template or as shell."""

    data: Any
    text: str


Pieces: TypeAlias = list[str | Value]
UNKNOWN = Value(None, "unknown")  # at load time, what only a run can tell
JOINED = Value(None, "joined")  # the same, if it ends in the `join` filter


def value_of(data: Any) -> Value:
    return Value(data, as_text(data))


def joined(pieces: Pieces) -> str:
    return "".join(piece if isinstance(piece, str) else piece.text for piece in pieces)


def as_text(data: Any) -> str:
    """Text is itself, a time is ISO 8601, and all else is JSON."""
    if isinstance(data, date):
        return data.isoformat()
    if isinstance(data, str | PurePath):
        return str(data)
    return msgspec.json.encode(data, enc_hook=_as_json).decode()


def _as_json(data: Any) -> Any:
    from jinja2 import Undefined

    if isinstance(data, Undefined):
        data()  # raises the error that says what is undefined
    if callable(data):
        raise TypeError(f"{getattr(data, '__name__', 'it')!r} is a function, not a value")
    return list(data) if hasattr(data, "__iter__") else str(data)


def evaluate_pieces(pieces: Pieces) -> Any:
    """A template that is one `{{ }}` and nothing else keeps the type of its value."""
    if len(pieces) == 1 and isinstance(pieces[0], Value):
        data, text = pieces[0]
        return text if isinstance(data, date | PurePath) else data
    return joined(pieces)
