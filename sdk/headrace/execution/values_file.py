"""Reads $HEADRACE_VALUES: JSON objects, whose values keep their types, and `key=text` lines."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from headrace_model import limits
from headrace_model.errors import BadValue


def values_in(file: Path) -> Iterator[tuple[str, Any]]:
    limits.require_size("The file $HEADRACE_VALUES", file.stat().st_size, limits.VALUE_BYTES)
    try:
        text = file.read_text(encoding="utf-8-sig") + "\n"
    except UnicodeDecodeError:
        raise BadValue("The file $HEADRACE_VALUES must be UTF-8 text.") from None
    at = 0
    while at < len(text):
        line = text[at : text.index("\n", at)]
        try:
            if line.lstrip().startswith("{"):  # it may go on for several lines
                values, at = json.JSONDecoder().raw_decode(text, text.index("{", at))
            else:
                values = dict([line.split("=", 1)] if line.strip() else [])
                at += len(line) + 1
        except ValueError:
            number = text.count("\n", 0, at) + 1
            raise BadValue(
                f"Line {number} of $HEADRACE_VALUES is neither key=text nor a JSON object: "
                f"{line!r:.60}. Write text of several lines as JSON."
            ) from None
        yield from ((key.strip(), value) for key, value in values.items())
