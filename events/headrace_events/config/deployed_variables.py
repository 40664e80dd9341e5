"""The variables of headrace.toml, as a file among a project's code. Workers import this."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

FILE_NAME = ".variables"  # hidden, so that no file of the project can be there


def encode(variables: Mapping[str, Any]) -> bytes:
    """MessagePack, as a runner sends its own, so that a time or an infinity arrives the same."""
    return msgspec.msgpack.encode(dict(sorted(variables.items())))


def read(code_dir: str) -> dict[str, Any]:
    file = Path(code_dir, FILE_NAME)
    return msgspec.msgpack.decode(file.read_bytes(), type=dict[str, Any]) if file.exists() else {}
