"""The trigger for a polled source, built in or from a plug-in."""

import json
from collections.abc import Mapping
from typing import Any

from headrace.authoring import checks
from headrace.authoring.triggers import Trigger
from headrace.execution.polling import find_source
from headrace_model import limits, triggers
from headrace_model.durations import Duration
from headrace_model.formula import only
from headrace_model.names import require_label
from headrace_model.values import to_json

_OPTIONS: checks.Checks = {
    "secret": checks.optional(checks.secret_name),
    "poll": checks.positive_duration,
    "timeout": checks.positive_duration,
}


class Source(Trigger):
    """Fires for each event that the source `kind` finds.

    `name` says what is watched. The cursor is kept under it, whatever becomes of `config`.
    """

    def __init__(
        self,
        kind: str,
        name: str,
        config: Mapping[str, Any] | None = None,
        *,
        secret: str | None = None,
        poll: Duration = "5s",
        timeout: Duration = "1m",
    ) -> None:
        options = checks.checked({"secret": secret, "poll": poll, "timeout": timeout}, _OPTIONS)
        text = to_json(dict(config or {}), "A source's config", limits.INLINE_BYTES).decode()
        if validate := getattr(find_source(kind), "validate", None):
            validate(json.loads(text))
        name = require_label("A source's name", name)
        super().__init__(only(triggers.Plugin(kind, name, text, **options)))
