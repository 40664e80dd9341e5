"""What `on=` takes: triggers, and formulas of them with & and |."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, NoReturn

from headrace.authoring import checks
from headrace.execution.polling import find_source
from headrace_model import limits, triggers
from headrace_model.durations import Duration, parse_duration
from headrace_model.errors import DefinitionError, suggest
from headrace_model.formula import Formula, only
from headrace_model.names import require_label, require_name
from headrace_model.states import RunState
from headrace_model.values import to_json

_RUN_ENDS = [state.value for state in RunState if state.ended]
_SOURCE_OPTIONS: checks.Checks = {
    "secret": checks.optional(checks.secret_name),
    "poll": checks.positive_duration,
    "timeout": checks.positive_duration,
}


class Trigger:
    def __init__(self, formula: Formula[triggers.Source]) -> None:
        self.formula = formula

    def __and__(self, other: Trigger) -> Trigger:
        return Trigger(self.formula & as_trigger(other).formula)

    def __or__(self, other: Trigger) -> Trigger:
        return Trigger(self.formula | as_trigger(other).formula)

    def __bool__(self) -> NoReturn:
        raise DefinitionError("Combine triggers with & and |, not with `and` and `or`.")

    def __repr__(self) -> str:
        return f"<{self.formula.describe(str)}>"


def as_trigger(value: object) -> Trigger:
    if isinstance(value, Trigger):
        return value
    if isinstance(value, list | tuple | set):
        raise DefinitionError(
            "A list of triggers is ambiguous. Write a & b to wait for all of them, "
            "or a | b to run on any."
        )
    raise DefinitionError(
        f"{value!r} is not a trigger. Use Cron(...), Every(...), Asset(...), FileArrival(...), "
        "TableUpdate(...), RunFinished(...) or Continuous()."
    )


class Asset(Trigger):
    """Named data. As a trigger it fires on each update; in `outlets` a task updates it."""

    def __init__(self, name: str) -> None:
        self.name = require_label("An asset's name", name)
        super().__init__(only(triggers.Asset(name)))


def asset_name(asset: object) -> str:
    return asset.name if isinstance(asset, Asset) else require_label("An asset's name", asset)


class Cron(Trigger):
    """Five fields are Unix cron; six or seven are Quartz."""

    def __init__(self, expr: str, timezone: str = "UTC") -> None:
        from headrace_model.schedule import Schedule

        self.source = triggers.Cron(" ".join(str(expr).split()), str(timezone))
        Schedule(self.source.expression, self.source.timezone)
        super().__init__(only(self.source))


class Every(Trigger):
    """Ticks at whole multiples of the interval, from the workflow's `start` if it has one."""

    def __init__(self, interval: Duration) -> None:
        if (duration := parse_duration(interval)) < timedelta(milliseconds=100):
            raise DefinitionError("Every(...) needs at least 100ms. See Continuous() for less.")
        super().__init__(only(triggers.Every(duration)))


def locate(path_or_url: str) -> str:
    """A path is fixed now, against the working directory of the deploy."""
    path = path_or_url.removeprefix("file://")
    checks.refuse_password_in(
        [path], "Leave it out, and name a secret that holds it with secret=..."
    )
    return path.rstrip("/") if "://" in path else os.path.abspath(os.path.expanduser(path))


class RunFinished(Trigger):
    """Fires when another workflow's run ends in this state, or in any of a list of them."""

    def __init__(self, workflow: str, state: str | list[str] = "success") -> None:
        states = _RUN_ENDS if state == "any" else [state] if isinstance(state, str) else state
        if not states:
            raise DefinitionError("RunFinished needs a state, such as 'success' or 'any'.")
        for each in states:
            if each not in _RUN_ENDS:
                hint = suggest(str(each), [*_RUN_ENDS, "any"])
                raise DefinitionError(f"A run does not end as {each!r}. {hint}")
        ends = tuple(map(RunState, sorted(states)))
        super().__init__(only(triggers.RunEnd(workflow_name(workflow), ends)))


def workflow_name(workflow: object) -> str:
    """Of a name, or of the workflow itself."""
    return require_name("workflow", getattr(workflow, "name", workflow))


class Continuous(Trigger):
    """Keeps one run alive, pausing longer after each failure."""

    def __init__(self) -> None:
        super().__init__(only(triggers.Continuous()))


class Source(Trigger):
    """Fires for each event that the polled source `kind` finds, built in or from a plug-in.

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
        options = checks.checked(
            {"secret": secret, "poll": poll, "timeout": timeout}, _SOURCE_OPTIONS
        )
        text = to_json(dict(config or {}), "A source's config", limits.INLINE_BYTES).decode()
        if validate := getattr(find_source(kind), "validate", None):
            validate(json.loads(text))
        name = require_label("A source's name", name)
        super().__init__(only(triggers.Plugin(kind, name, text, **options)))
