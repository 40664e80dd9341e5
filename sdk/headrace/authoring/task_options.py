"""Task options: what each may be, and the policy that they give a node."""

import inspect
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from headrace.authoring import checks
from headrace.authoring.builder import active_builder
from headrace.authoring.notify import task_notify
from headrace.authoring.run_if import Condition
from headrace.authoring.triggers import Asset, asset_name
from headrace_model.durations import parse_duration
from headrace_model.errors import BadValue, DefinitionError
from headrace_model.joins import AIRFLOW_RULES, Join
from headrace_model.names import require_name
from headrace_model.policy import Limit, Policy, Retries, parse_rate
from headrace_model.sizes import parse_memory

# Without some spread, tasks that failed together would all come back together.
_BACKOFF_JITTER = 0.1


def Pool(
    name: str, slots: int | None = None, rate: str | None = None, per_key: bool = False
) -> Limit:
    """A limit across all workflows and runners.

    At most `slots` of its tasks run at once. With a `rate` such as "5/s" or "10/30s", at most so
    many attempts start in any such span. With `per_key`, each run key has those to itself.
    """
    require_name("pool", name)
    if slots is None and rate is None:
        raise DefinitionError(
            f"The pool {name!r} limits nothing. Give it slots, a rate or both: "
            f"Pool({name!r}, slots=4, rate='5/s')."
        )
    return Limit(
        name,
        checks.option("slots", slots, checks.optional(checks.integer(1))),
        per_key=checks.option("per_key", per_key, checks.boolean),
        rate=checks.option("rate", rate, checks.optional(parse_rate)),
    )


def _delays(value: Any) -> tuple[timedelta, ...]:
    if not checks.as_list(value):
        raise BadValue("It must be one delay, or a list of at least one.")
    return tuple(map(parse_duration, checks.as_list(value)))


def _exception_types(value: Any) -> tuple[type[BaseException], ...]:
    if not all(isinstance(t, type) and issubclass(t, BaseException) for t in checks.as_list(value)):
        raise BadValue(f"It must be an exception class or a list of them, not {value!r}.")
    return tuple(checks.as_list(value))


def _run_if(value: Any) -> str | Join:
    return value.join() if isinstance(value, Condition) else checks.one_of(AIRFLOW_RULES)(value)


def _pool(value: Any) -> Limit:
    if not isinstance(value, Limit):
        raise BadValue(f"It must be a Pool, with slots or a rate: Pool({value!r}, slots=4).")
    return value


def _cache(value: Any) -> bool | timedelta:
    return value if isinstance(value, bool) else checks.positive_duration(value)


def _outlets(value: Any) -> tuple[Asset, ...]:
    given = checks.as_list(value)
    return tuple(each if isinstance(each, Asset) else Asset(asset_name(each)) for each in given)


TASK_OPTIONS: checks.Checks = {
    "name": checks.optional(lambda value: require_name("task", value)),
    "retries": checks.integer(0),
    "retry_delay": _delays,
    "backoff": checks.number(1, 1000),
    "max_retry_delay": checks.optional(checks.positive_duration),
    "jitter": checks.number(0, 1),
    "retry_on": checks.optional(_exception_types),
    "timeout": checks.optional(checks.positive_duration),
    "retry_on_timeout": checks.boolean,
    "run_if": _run_if,
    "allow_failure": checks.boolean,
    "outlets": _outlets,
    "queue": lambda value: require_name("queue", value),
    "pool": checks.optional(_pool),
    "priority": checks.integer(-(10**9)),
    "isolated": checks.boolean,
    "memory": checks.optional(parse_memory),
    "shared": checks.boolean,
    "cache": _cache,
    "warn_after": checks.optional(checks.positive_duration),
    "depends_on_past": checks.boolean,
    "notify": task_notify,
    "concurrency": checks.optional(checks.integer(1)),
    "on_success": checks.optional(checks.callback),
    "on_failure": checks.optional(checks.callback),
    "on_retry": checks.optional(checks.callback),
}


def task_defaults(value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise BadValue('It must be a dict of task options, such as {"retries": 2}.')
    return checks.checked(
        value, {key: check for key, check in TASK_OPTIONS.items() if key != "name"}
    )


def check_sharing(name: str, options: Mapping[str, Any], function: Any) -> None:
    if not options.get("shared"):
        return
    inner = inspect.unwrap(function, stop=inspect.iscoroutinefunction)
    if not any(map(inspect.iscoroutinefunction, (inner, type(inner).__call__))):
        raise DefinitionError(
            f"{name!r} cannot have shared=True, as it is not an `async def` function, and would "
            "block the tasks that share its worker. Make it one, or give it shared=False, which "
            "also overrides the `defaults` of its workflow or group."
        )
    if options.get("isolated"):
        raise DefinitionError(
            f"{name!r} cannot have both shared=True and isolated=True, which asks for a process of "
            "its own. Set one of them to False, which also overrides the `defaults` of its "
            "workflow or group."
        )
    if options.get("memory"):
        raise DefinitionError(
            f"{name!r} cannot have both shared=True and a `memory` limit, which needs a process of "
            "its own. Set shared=False or memory=None, which also overrides the `defaults` of its "
            "workflow or group."
        )


def policy_of(options: Mapping[str, Any], *, waits: bool = False) -> Policy:
    """An option that is named like a field of Policy sets that field.

    For something that `waits`, the timeout spans all attempts and the time between them.
    """
    backoff = options.get("backoff", 1)
    retries = Retries(
        count=options.get("retries", 0),
        delays=options.get("retry_delay", Retries().delays),
        backoff=backoff,
        max_delay=options.get("max_retry_delay"),
        jitter=options.get("jitter", _BACKOFF_JITTER if backoff > 1 else 0),
        on_timeout=options.get("retry_on_timeout", True),
    )
    fields = {key: options[key] for key in options.keys() & Policy.__struct_fields__}
    fields["retries"] = retries
    if options.get("memory"):  # or what earlier tasks left in a warm worker would count
        fields["isolated"] = True
    outlets = options.get("outlets", ())
    fields["outlets"] = tuple(dict.fromkeys(asset.name for asset in outlets))
    if builder := active_builder():
        builder.declarations += (each for asset in outlets for each in asset.declarations)
    fields["limits"] = (pool,) if (pool := fields.pop("pool", None)) else ()
    return Policy(**fields, give_up_after=options.get("timeout") if waits else None)
