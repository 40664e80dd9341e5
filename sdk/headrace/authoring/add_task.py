"""Adds a task of any kind to the workflow being built. Constructors such as `shell` call it."""

import os
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path, PurePath
from typing import Any

import msgspec

from headrace.authoring.builder import Builder, current_builder
from headrace.authoring.checks import checked, option, positive_duration
from headrace.authoring.node_function import node_of
from headrace.authoring.placeholders import ConditionHandle, NodeHandle, to_binding
from headrace.authoring.task_options import TASK_OPTIONS, check_sharing
from headrace.execution.kind_registry import find_kind
from headrace_model.bindings import Binding, Dict, Item, List, Template
from headrace_model.durations import Duration
from headrace_model.spec import Body, Task
from headrace_model.values import to_json

StrPath = str | os.PathLike[str]
Using = Mapping[str, Any] | None  # more names for templates: data or placeholders

DEFAULT_POLL = timedelta(seconds=30)
_WORK_OPTIONS = {
    name: check for name, check in TASK_OPTIONS.items() if name not in ("concurrency", "retry_on")
}
_WAIT_OPTIONS = {
    name: check
    for name, check in _WORK_OPTIONS.items()
    if name not in ("pool", "priority", "isolated", "memory", "shared", "retry_on_timeout")
}


def add_task(
    kind: str,
    inputs: Mapping[str, Any] | None = None,
    config: Mapping[str, Any] | None = None,
    **options: Any,
) -> Any:
    """Add a task of any kind. Text with `{{ }}`, at any depth of `inputs`, is a template.

    `options` are those of any task, and `using`. Unless the user gives a `name`, the node is named
    after its kind, or what that is `called`. With `keeps_notes`, the task can save notes for its
    later polls, retries and repairs.
    """
    return NodeHandle(_add(kind, inputs, config, options))


def add_sensor(
    kind: str,
    inputs: Mapping[str, Any] | None = None,
    config: Mapping[str, Any] | None = None,
    *,
    every: Duration = DEFAULT_POLL,
    **options: Any,
) -> Any:
    """The same for a kind that polls. It finds the seconds between polls in `config["every"]`."""
    pause = option("every", every, positive_duration).total_seconds()
    return NodeHandle(_add(kind, inputs, {**(config or {}), "every": pause}, options, polls=True))


def add_condition(
    kind: str, inputs: Mapping[str, Any], config: Mapping[str, Any], **options: Any
) -> Any:
    """The same for a kind that chooses between its `.true` and `.false` sides."""
    return ConditionHandle(_add(kind, inputs, config, options))


def project_root(constructor: str) -> Path:
    """The folder of the project that is being loaded."""
    return Path(current_builder(constructor).root)


def task_defaults(constructor: str) -> dict[str, Any]:
    """The options that the workflow and the groups around it give a task added now."""
    return dict(current_builder(constructor).defaults)


def without_none(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _add(
    kind: str,
    inputs: Mapping[str, Any] | None,
    config: Mapping[str, Any] | None,
    options: dict[str, Any],
    *,
    polls: bool = False,
) -> str:
    builder = current_builder(called := options.pop("called", None) or kind)
    using = options.pop("using", None)
    bound = {key: _at_any_depth(key, value, using) for key, value in (inputs or {}).items()}
    plain = msgspec.json.decode(to_json(dict(config or {}), "The config"))
    task = Task(kind, plain, bound, keeps_notes=options.pop("keeps_notes", False))
    if validate := getattr(find_kind(kind), "validate", None):
        validate(task, Path(builder.root))
    return add_node(builder, task, called, options.pop("name", None), options, polls=polls)


def _at_any_depth(key: str, value: Any, using: Using) -> Binding:
    if isinstance(value, Binding):
        return value
    if isinstance(value, list | tuple):
        return List(tuple(_at_any_depth(key, each, using) for each in value))
    if isinstance(value, Mapping):
        to_json(dict.fromkeys(value), repr(key))
        return Dict({name: _at_any_depth(key, each, using) for name, each in value.items()})
    return templated(value, using, repr(key))


def add_node(
    builder: Builder,
    body: Body,
    default_name: str,
    name: str | None,
    own: Mapping[str, Any],
    *,
    polls: bool = False,
) -> str:
    is_work = isinstance(body, Task)
    # Defaults are meant for work: a wait takes neither their timeout nor their retries.
    dropped: dict[str, Any] = {"timeout": None} if polls or not is_work else {}
    if not is_work:
        dropped |= {"retries": 0, "shared": False, "memory": None}
    known = _WORK_OPTIONS if is_work else _WAIT_OPTIONS
    options = builder.defaults | dropped | checked(own, known)
    id = builder.reserve_name(default_name if name is None else name, is_chosen=name is not None)
    check_sharing(id, options, None)
    builder.add(node_of(builder, id, body, options, waits=polls or not is_work))
    return id


def templated(value: Any, using: Using = None, what: str = "A value") -> Binding:
    """Text with `{{ }}` is a template. All else is data, or a placeholder."""
    if isinstance(value, PurePath):
        return to_binding(str(value), what)
    if isinstance(value, str) and ("{{" in value or "{%" in value):
        return template(value, using)
    return to_binding(value, what)


def template(text: str, using: Using = None) -> Template:
    from headrace.templating.analysis import analyse

    names = {key: to_binding(value, f"{key!r} of `using`") for key, value in (using or {}).items()}
    drafts = current_builder("A template").drafts
    innermost = next((draft.owner for draft in drafts[::-1] if draft.is_map), None)
    return analyse(text, names, item=Item(innermost) if innermost else None)
