"""@workflow: a function whose body, run at load time, builds a spec."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from typing import Any, NamedTuple, NoReturn, get_args, overload

from msgspec.structs import replace

from headrace.authoring import checks
from headrace.authoring.builder import Builder
from headrace.authoring.listening import listened_leaves, with_waits
from headrace.authoring.node_function import callbacks_of
from headrace.authoring.notify import workflow_notify
from headrace.authoring.parameters import parameters_of
from headrace.authoring.placeholders import Placeholder
from headrace.authoring.task_options import task_defaults
from headrace.authoring.triggers import Cron, as_trigger
from headrace.execution.call import Code
from headrace_model import assets, triggers
from headrace_model.address import ROOT
from headrace_model.bindings import Param
from headrace_model.errors import BadValue, DefinitionError
from headrace_model.names import require_name
from headrace_model.params import Parameter
from headrace_model.run_keys import waits_by_run_key
from headrace_model.spec import SPEC_FORMAT, Overlap, Workflow


def _moment(value: Any) -> str:
    if not isinstance(value, str | date):
        raise BadValue(f"It must be a date, a datetime or ISO text, not {value!r}.")
    return value if isinstance(value, str) else value.isoformat()


def _deadline(value: Any) -> triggers.Cron:
    if not isinstance(value, Cron):
        raise BadValue("It must be a Cron, such as Cron('0 9 * * *').")
    return value.source


_OPTIONS: checks.Checks = {
    "name": checks.optional(lambda value: require_name("workflow", value)),
    "on": checks.optional(as_trigger),
    "cancel_on": lambda value: () if value is None else listened_leaves("cancel_on", value),
    "defaults": task_defaults,
    "max_concurrent_runs": checks.integer(1, 10_000),
    "max_runs_per_key": checks.integer(1, 10_000),
    "overlap": checks.one_of(get_args(Overlap)),
    "catchup": checks.one_of(("latest", "all", "none")),
    "start": checks.optional(_moment),
    "end": checks.optional(_moment),
    "timeout": checks.optional(checks.positive_duration),
    "warn_after": checks.optional(checks.positive_duration),
    "notify": workflow_notify,
    "deadline": checks.optional(_deadline),
    "allow_cycle": checks.boolean,
    "on_success": checks.optional(checks.callback),
    "on_failure": checks.optional(checks.callback),
    "tags": lambda value: tuple(require_name("tag", each) for each in checks.as_list(value)),
}
_COPIED_TO_SPEC = ("overlap", "timeout", "warn_after", "notify", "tags")


class BuiltWorkflow(NamedTuple):
    spec: Workflow
    code: dict[str, Code]


class WorkflowFunction:
    def __init__(self, fn: Callable[..., Any], options: Mapping[str, Any]) -> None:
        if not inspect.isfunction(fn):
            raise DefinitionError(f"Options need their names, as in @workflow(name={fn!r}).")
        if inspect.iscoroutinefunction(fn):
            raise DefinitionError(
                "A workflow's body only builds the graph, so it cannot be async. Its tasks can."
            )
        self.function = fn
        self._options = checks.checked(options, _OPTIONS)
        self._declarations: tuple[assets.Declaration, ...] = ()
        if (on := self._options.get("on")) is not None:
            self._options["on"], self._declarations = on.formula, on.declarations
        self.name: str = self._options.get("name") or require_name("workflow", fn.__name__)
        DEFINED_WORKFLOWS.append(self)

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise DefinitionError(
            f"A workflow is not called. Run it with `headrace run`, or from another workflow "
            f"with run_workflow({self.name!r}). To reuse its tasks, make it a @group."
        )

    def _where(self, builder: Builder) -> str:
        code = inspect.unwrap(self.function).__code__
        return builder.locate(code.co_filename, code.co_firstlineno)

    def build(self, root: str, entry: str) -> BuiltWorkflow:
        options = self._options
        builder = Builder(self.name, root, entry, options.get("defaults", {}))
        try:
            params = parameters_of(self.function)
            trigger = self._trigger(params)
        except (DefinitionError, BadValue) as problem:
            raise DefinitionError(str(problem), self._where(builder)) from None
        builder.flow.body = self.function
        builder.param_types = {each.name: each.type for each in params}
        placeholders = {
            each.name: Placeholder(Param(each.name), f"The parameter {each.name!r}")
            for each in params
        }
        with builder.active():
            self.function(**placeholders)
        body = builder.close_scope(None)
        declared = assets.merge(
            (each, None) for each in (*self._declarations, *builder.declarations)
        )
        trigger = replace(trigger, assets=tuple(declared.values()))
        # A follower's trigger does not show its keys, and one key's wait must not hold the others.
        listens_by_key = bool(trigger.on and (trigger.cancel_on or waits_by_run_key(body)))
        has_keys = trigger.has_keys or listens_by_key or "max_runs_per_key" in options
        spec = Workflow(
            name=self.name,
            root=body,
            format=SPEC_FORMAT,
            params=params,
            trigger=with_waits(trigger, body),
            callbacks=callbacks_of(builder, ROOT, options),
            description=inspect.getdoc(self.function),
            where=self._where(builder),
            max_concurrent_runs=options.get("max_concurrent_runs", None if has_keys else 1),
            max_runs_per_key=options.get("max_runs_per_key", 1 if has_keys else None),
            **{key: options[key] for key in _COPIED_TO_SPEC if key in options},
        )
        return BuiltWorkflow(spec, builder.code)

    def _trigger(self, params: Sequence[Parameter]) -> triggers.Trigger:
        from headrace_model.times import parse_span

        options = self._options
        timezone = triggers.Trigger(options.get("on")).timezone

        start, end = parse_span(options.get("start"), options.get("end"), timezone)
        if start and end and end < start:
            raise DefinitionError("The workflow's `end` is before its `start`.")
        fields = {key: options[key] for key in options.keys() & triggers.Trigger.__struct_fields__}
        leaves = triggers.Trigger(options.get("on")).leaves
        given = {name for leaf in leaves for name, _ in triggers.rules_of(leaf).params}
        typed = tuple(Parameter(each.name, each.type) for each in params if each.name in given)
        fields.update(start=start, end=end, params=typed)
        return triggers.Trigger(**fields)


# Collected as they are made, so that those made in a loop or by a factory are found too.
DEFINED_WORKFLOWS: list[WorkflowFunction] = []


@overload
def workflow(fn: Callable[..., Any], /, **options: Any) -> WorkflowFunction: ...
@overload
def workflow(**options: Any) -> Callable[[Callable[..., Any]], WorkflowFunction]: ...
def workflow(fn: Any = None, /, **options: Any) -> Any:
    """Define a workflow. Its typed arguments are the parameters of its runs."""
    if fn is None:
        return lambda fn: WorkflowFunction(fn, options)
    return WorkflowFunction(fn, options)
