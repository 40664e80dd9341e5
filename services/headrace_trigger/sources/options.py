"""The options for reaching a source, which a trigger keeps in a secret."""

import json
from contextlib import suppress
from typing import Any

from headrace_events.secret_store import SecretStore
from headrace_model.errors import UsageError


def options_in(secret: str | None, secrets: SecretStore) -> dict[str, Any]:
    if secret is None:
        return {}
    with suppress(json.JSONDecodeError):
        if isinstance(options := json.loads(secrets.get(secret)), dict):
            return options
    raise UsageError(f"The secret {secret!r} must hold a JSON object of options.")
