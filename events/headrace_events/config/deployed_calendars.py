"""The periods of a project's assets, as a file among its code. Workers import this.

A task may emit any asset by name, so its workflow's spec cannot list all that it needs.
"""

from collections.abc import Mapping
from pathlib import Path

import msgspec

from headrace_model.periods import Calendar

FILE_NAME = ".calendars"  # hidden, so that no file of the project can be there


def encode(calendars: Mapping[str, Calendar]) -> bytes:
    return msgspec.json.encode(calendars, order="sorted")


def read(code_dir: str) -> dict[str, Calendar]:
    file = Path(code_dir, FILE_NAME)
    return msgspec.json.decode(file.read_bytes(), type=dict[str, Calendar]) if file.exists() else {}
