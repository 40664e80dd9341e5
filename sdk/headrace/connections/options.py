"""The options for reaching a file system or a catalog, which are kept in a secret."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from headrace_model.errors import UsageError


def options_in(secret: str | None, read_secret: Callable[[str], str]) -> dict[str, Any]:
    if secret is None:
        return {}
    with suppress(json.JSONDecodeError):
        if isinstance(options := json.loads(read_secret(secret)), dict):
            return options
    raise UsageError(f"The secret {secret!r} must hold a JSON object of options.")
