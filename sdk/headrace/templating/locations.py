"""Makes URLs and paths of templates. A value that starts one says where; any other is a name."""

import os
from urllib.parse import quote

from headrace.templating.pieces import Pieces, Value, joined
from headrace_model.errors import BadValue


def is_web(location: str) -> bool:
    return location.lower().startswith(("http://", "https://"))


def to_url(pieces: Pieces) -> str:
    """Values are percent-encoded, so none can add a folder, a parameter or a login."""
    _refuse_collections(pieces[:1])
    url = joined(pieces[:1]).strip()
    for at, piece in enumerate(pieces[1:], 1):
        if isinstance(piece, Value):
            if "?" not in url:
                _require_name(piece, url, joined(pieces[at + 1 :]))
            is_host = url.count("/") == 2 and ":" not in url.partition("//")[2]
            url += quote(piece.text, safe=":" if is_host else "", errors="surrogateescape")
        else:
            url += piece
    return url.strip()


def to_location(pieces: Pieces) -> str:
    """A URL, or an absolute path. Values may name sub-folders, but cannot climb out."""
    if is_web(whole := joined(pieces)):
        return to_url(pieces)
    if not pieces:
        raise BadValue("The path is empty.")
    _refuse_collections(pieces)
    for at, piece in enumerate(pieces):
        if isinstance(piece, Value) and (at or piece.data is None or not piece.text):
            _require_name(piece, joined(pieces[:at]) or "/", joined(pieces[at + 1 :]))
            if ".." in piece.text.split("/") or ("://" in whole and "::" in piece.text):
                raise BadValue(f"The value {piece.text!r:.60} would lead out of its folder.")
    path = whole.removeprefix("file://")
    if "://" in path:
        return path
    # Where a value starts the path, a ~ is part of a file's name.
    path = os.path.expanduser(path) if isinstance(pieces[0], str) else path
    return os.path.abspath(path).rstrip("/") + ("/" if path.endswith("/") else "")


def _refuse_collections(pieces: Pieces) -> None:
    for piece in pieces:
        if isinstance(piece, Value) and isinstance(piece.data, list | dict):
            raise BadValue(
                f"{piece.text:.60} is not one path or URL. Pick one part of it, or put this task "
                "in a @group that is mapped over it."
            )


def _require_name(value: Value, before: str, after: str) -> None:
    """DELETE /orders/{{ id }} must never come to mean all of /orders."""
    is_whole_step = before.endswith("/") and after[:1] in ("", "/", "?", "#")
    if value.data is None or (is_whole_step and value.text in ("", ".", "..")):
        raise BadValue(f"The value {value.data!r} cannot be a part of a path or URL.")
