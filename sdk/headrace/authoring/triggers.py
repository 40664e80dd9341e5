"""What `on=` takes: triggers, and formulas of them with & and |."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, NoReturn

from msgspec.structs import replace

from headrace.authoring import checks
from headrace.authoring.builder import users_line
from headrace.execution.polling import find_source
from headrace_model import limits, triggers
from headrace_model.assets import Declaration
from headrace_model.durations import Duration, parse_duration
from headrace_model.errors import BadValue, DefinitionError, suggest
from headrace_model.formula import Formula, only
from headrace_model.names import require_label, require_name
from headrace_model.periods import PERIOD_KINDS, Calendar
from headrace_model.roll_ups import Complete, Trailing
from headrace_model.schedule.zones import zone_named
from headrace_model.states import RunState
from headrace_model.values import to_json

_RUN_ENDS = [state.value for state in RunState if state.ended]
_SOURCE_OPTIONS: checks.Checks = {
    "secret": checks.optional(checks.secret_name),
    "poll": checks.positive_duration,
    "timeout": checks.positive_duration,
}

_TOPIC_OPTIONS: checks.Checks = {
    "start": checks.one_of(("latest", "earliest")),
    "servers": checks.optional(lambda value: _servers(checks.as_list(value))),
    "secret": checks.optional(checks.secret_name),
}
_WEBHOOK_OPTIONS: checks.Checks = {
    "secret": checks.secret_name,
    "signature": checks.one_of(("standard", "github", "stripe", "token")),
}
_BATCHING_OPTIONS: checks.Checks = {
    "size": checks.integer(1, limits.BATCH_EVENTS),
    "wait": checks.positive_duration,
    "quiet": checks.positive_duration,
    "max_wait": checks.optional(checks.positive_duration),
}
_PERIOD = checks.optional(checks.one_of(PERIOD_KINDS))
_EXTRA_NAMES: dict[type, tuple[str, ...]] = {
    triggers.Topic: ("key", "headers"),
    triggers.Webhook: ("headers",),
}


class Trigger:
    def __init__(
        self, formula: Formula[triggers.Source], declarations: tuple[Declaration, ...] = ()
    ) -> None:
        self.formula = formula
        self.declarations = declarations  # of the assets in it

    def __and__(self, other: Trigger) -> Trigger:
        return Trigger(
            self.formula & as_trigger(other).formula, self.declarations + other.declarations
        )

    def __or__(self, other: Trigger) -> Trigger:
        return Trigger(
            self.formula | as_trigger(other).formula, self.declarations + other.declarations
        )

    def __bool__(self) -> NoReturn:
        raise DefinitionError("Combine triggers with & and |, not with `and` and `or`.")

    def __repr__(self) -> str:
        return f"<{self.formula.describe(triggers.leaf_name)}>"

    def where(self, expression: str) -> Trigger:
        """Only the events for which this holds. If there are several, all must hold."""
        rules = self._rules("where")
        return self._with(replace(rules, where=(*rules.where, self._checked(expression))))

    def key_by(self, expression: str) -> Trigger:
        """The event's key, and so its run's, as text. `&` joins equal keys."""
        if (rules := self._rules("key_by")).key:
            raise DefinitionError(
                "A trigger has one .key_by. For two parts, write \"data.a ~ '/' ~ data.b\"."
            )
        return self._with(replace(rules, key=self._checked(expression)))

    def params(self, /, **expressions: str) -> Trigger:
        """The run's parameters, from its event."""
        rules = self._rules("params")
        if not expressions:
            raise DefinitionError('.params needs a parameter, as in .params(order="data.id").')
        if repeated := sorted(expressions.keys() & dict(rules.params)):
            raise DefinitionError(f".params gives {repeated[0]!r} twice. Keep one.")
        added = [(name, self._checked(text)) for name, text in expressions.items()]
        return self._with(replace(rules, params=tuple(sorted([*rules.params, *added]))))

    def batch(self, size: int, wait: Duration) -> Trigger:
        """One run for up to `size` events of a key, at most `wait` after the first."""
        options = checks.checked({"size": size, "wait": wait}, _BATCHING_OPTIONS)
        return self._batched("batch", triggers.Batch(**options))

    def debounce(self, quiet: Duration, max_wait: Duration | None = None) -> Trigger:
        """One run with all the events of a key, once none has come for `quiet`."""
        options = checks.checked({"quiet": quiet, "max_wait": max_wait}, _BATCHING_OPTIONS)
        debounce = triggers.Debounce(**options)
        if debounce.max_wait and debounce.max_wait < debounce.quiet:
            raise DefinitionError("The `max_wait` of .debounce cannot be shorter than its `quiet`.")
        return self._batched("debounce", debounce)

    def complete(self, period: str, timezone: str | None = None) -> Trigger:
        """One run for each day, week, month or year once the asset has all of it, and one more
        for each correction. `timezone` is that of `period`, and by default the asset's."""
        kind = checks.option("period", period, checks.one_of(PERIOD_KINDS))
        if timezone is not None:
            zone_named(timezone := str(timezone))
        return self._rolled_up("complete", Complete(kind, timezone))

    def trailing(self, count: int) -> Trigger:
        """One run for each of the asset's periods that has the `count - 1` before it, and one
        more for each correction to any of them."""
        count = checks.option("count", count, checks.integer(1, limits.TRAILING_PERIODS))
        return self._rolled_up("trailing", Trailing(count))

    def _rolled_up(self, method: str, roll_up: Complete | Trailing) -> Trigger:
        leaf = self.formula.leaf
        if leaf is not None and not isinstance(leaf, triggers.Asset):
            raise DefinitionError(f".{method} works on an Asset with a period, and not on {leaf}.")
        if (rules := self._rules(method)).roll_up:
            raise DefinitionError(
                f"This trigger already has .{rules.roll_up}. For a second roll-up, let its "
                "workflow update another asset, and roll that one up."
            )
        return self._with(replace(rules, roll_up=roll_up))

    def _batched(self, method: str, batching: triggers.Batch | triggers.Debounce) -> Trigger:
        if (rules := self._rules(method)).batching:
            raise DefinitionError(
                f"This trigger already has .{rules.batching}. It takes one .batch or .debounce."
            )
        return self._with(replace(rules, batching=batching))

    def _rules(self, method: str) -> triggers.Rules:
        leaf = self.formula.leaf
        if leaf is None:
            raise DefinitionError(
                f".{method} works on one trigger, not on a formula. "
                f"Give it to each side: a.{method}(...) & b.{method}(...)."
            )
        if not isinstance(leaf, triggers.WithRules):
            raise DefinitionError(
                f".{method} works on Topic, Webhook, Asset and Source, and not on {leaf}."
            )
        return triggers.rules_of(leaf)

    def _with(self, rules: triggers.Rules) -> Trigger:
        assert isinstance(self.formula.leaf, triggers.WithRules)
        if rules.roll_up and (rules.key or rules.params or rules.batching):
            raise DefinitionError(
                f".{rules.roll_up} can be combined with .where, but not with .key_by, .params, "
                ".batch or .debounce. To roll regions or customers up apart, give the partitions "
                "a segment, as in 2026-11-05T07/eu."
            )
        return Trigger(only(replace(self.formula.leaf, rules=rules)), self.declarations)

    def _checked(self, expression: object) -> str:
        from headrace_model.expressions import compile_expression

        if not isinstance(expression, str) or not expression.strip():
            raise DefinitionError(
                f'An expression is text, such as "data.customer", and not {expression!r:.80}.'
            )
        extra = _EXTRA_NAMES.get(type(self.formula.leaf), ("partition",))
        compiled = compile_expression(expression, ("data", "id", *extra))
        if isinstance(self.formula.leaf, triggers.Webhook):
            _require_kept(compiled.headers)
        return expression.strip()


def _require_kept(headers: frozenset[str]) -> None:
    """A filter on a header that no event can have would pass over them all."""
    for name in sorted(headers):
        if not triggers.KEPT_HEADERS.fullmatch(name.lower()):
            raise DefinitionError(
                f"A webhook's header {name!r} is not kept, as it might hold a credential. "
                "Use a field of `data`, or give each sender a hook of its own."
            )
        if name != name.lower():
            raise DefinitionError(
                f"A webhook's headers have names in lower case. Write {name.lower()!r}."
            )


def as_trigger(value: object) -> Trigger:
    if isinstance(value, Trigger):
        return value
    if isinstance(value, list | tuple | set):
        raise DefinitionError(
            "A list of triggers is ambiguous. Write a & b to wait for all of them, "
            "or a | b to run on any."
        )
    raise DefinitionError(
        f"{value!r} is not a trigger. Use Cron(...), Every(...), Asset(...), Topic(...), "
        "Webhook(...), FileArrival(...), TableUpdate(...), RunFinished(...) or Continuous()."
    )


# Each with its file and line. One that is only given to `emit` is in no workflow's graph.
DECLARED_ASSETS: dict[tuple[Declaration, tuple[str, int] | None], None] = {}


class Asset(Trigger):
    """Named data. As a trigger it fires on each update; in `outlets` a task updates it.

    With a `period`, each update is for one hour, day, week, month or year of `timezone`, which is
    UTC by default. With `max_age`, it raises an alert once it has had no update for that long.
    """

    def __init__(
        self,
        name: str,
        period: str | None = None,
        timezone: str | None = None,
        max_age: Duration | None = None,
    ) -> None:
        self.name = require_label("An asset's name", name)
        kind = checks.option("period", period, _PERIOD)
        if timezone is not None and kind is None:
            raise DefinitionError(
                f"The asset {name!r} has a time zone but no period. Add one, such as period='day'."
            )
        zone_named(zone := "UTC" if timezone is None else str(timezone))
        self.calendar = Calendar(kind, zone) if kind else None
        age = checks.option("max_age", max_age, checks.optional(checks.positive_duration))
        declared = (Declaration(name, self.calendar, age),) if kind or age else ()
        DECLARED_ASSETS.update(dict.fromkeys((each, users_line()) for each in declared))
        super().__init__(only(triggers.Asset(name)), declared)


def asset_name(asset: object) -> str:
    return asset.name if isinstance(asset, Asset) else require_label("An asset's name", asset)


class Topic(Trigger):
    """Fires for each record of a topic that Headrace does not own."""

    def __init__(
        self,
        name: str,
        start: str = "latest",
        servers: str | list[str] | None = None,
        secret: str | None = None,
    ) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}", name):
            raise DefinitionError(
                f"{name!r:.80} cannot be the name of a topic: Kafka allows up to 249 letters, "
                "digits, '.', '_' and '-'."
            )
        given = {"start": start, "servers": servers, "secret": secret}
        self.name, self.servers = name, servers
        super().__init__(only(triggers.Topic(name, **checks.checked(given, _TOPIC_OPTIONS))))


def _servers(given: list[Any]) -> str:
    servers = [each.strip() for each in ",".join(map(str, given)).split(",")]
    if not all(re.fullmatch(r"[\w.:\[\]-]+", each) for each in servers):
        # The value is left out, as it may hold a password.
        raise BadValue("It must be one or more of HOST:PORT. A login goes in `secret`.")
    return ",".join(servers)


class Webhook(Trigger):
    """Fires for each genuine `POST /hooks/NAME` on the console."""

    def __init__(self, name: str, secret: str, signature: str = "standard") -> None:
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]{0,249}", name, re.ASCII):
            raise DefinitionError(
                f"{name!r:.80} cannot be the name of a webhook, as it is part of a URL: use up to "
                "250 letters, digits, '_', '.' and '-'."
            )
        options = checks.checked({"secret": secret, "signature": signature}, _WEBHOOK_OPTIONS)
        self.name = name
        super().__init__(only(triggers.Webhook(name, **options)))


class Cron(Trigger):
    """Five fields are Unix cron; six or seven are Quartz.

    With a `period`, each tick is a run for the last hour, day, week, month or year that has ended.
    """

    def __init__(self, expr: str, timezone: str = "UTC", period: str | None = None) -> None:
        from headrace_model.schedule import Schedule

        kind = checks.option("period", period, _PERIOD)
        self.source = triggers.Cron(" ".join(str(expr).split()), str(timezone), kind)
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
