"""What tasks and groups have in common: they can be called, mapped and repeated."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import partial, update_wrapper
from typing import Any, ClassVar, Generic, Literal, NamedTuple, ParamSpec, Self
from weakref import WeakKeyDictionary

from headrace.authoring.builder import Builder, active_builder, current_builder
from headrace.authoring.checks import Checks, checked, function, integer
from headrace.authoring.fingerprints import qualified_name
from headrace.authoring.placeholders import NodeHandle, Placeholder, to_binding
from headrace.authoring.task_options import policy_of
from headrace.execution.call import Code
from headrace_model import bindings
from headrace_model.bindings import Binding, Item, Output, Param, walk
from headrace_model.errors import DefinitionError
from headrace_model.graph import callback_id
from headrace_model.params import ParamType
from headrace_model.policy import DEFAULT_QUEUE, Policy
from headrace_model.spec import Body, CallbackEvent, Loop, Map, Node, Task

Arguments = ParamSpec("Arguments")

CALLBACK_EVENTS: tuple[CallbackEvent, ...] = ("on_success", "on_failure", "on_retry")
# Of a mapped or repeated task, these apply to the outer map or loop, not to each instance.
OUTER_OPTIONS = ("run_if", "allow_failure", "outlets", "warn_after", "depends_on_past", "notify")


# Not an attribute, which would count in the fingerprint of a function that captures a task.
_signatures = WeakKeyDictionary[object, inspect.Signature]()


class CallArguments(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class NodeFunction(Generic[Arguments]):
    """Outside a workflow's body it is the plain function, so that it can be unit-tested."""

    known_options: ClassVar[Checks]

    def __init__(self, fn: Callable[Arguments, Any], options: Mapping[str, Any]) -> None:
        if not callable(fn):
            raise DefinitionError(f"Options need their names, as in name={fn!r}.")
        update_wrapper(self, fn, updated=())
        self.function = fn
        self._options = checked(options, self.known_options)
        self._is_named_for_this_use = False

    def options(self, **overrides: Any) -> Self:
        """The same function with other options, for one use."""
        changed = object.__new__(type(self))
        vars(changed).update(vars(self))
        changed._options = self._options | checked(overrides, self.known_options)
        changed._is_named_for_this_use |= overrides.get("name") is not None
        return changed

    def __reduce__(self) -> str | tuple[Any, ...]:
        """For a process pool. A function is pickled by its name, which the decorator has taken."""
        path, module = qualified_name(self.function), sys.modules.get(self.__module__)
        named: Any = module
        for name in path.split("."):
            named = getattr(named, name, None)
        if named is self:
            return path
        is_decorated = isinstance(named, NodeFunction) and named.function is self.function
        return partial, (named if is_decorated else self.function,)

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Any:
        if (builder := active_builder()) is None:
            return self.function(*args, **kwargs)
        self._check_arguments(given := CallArguments(args, kwargs))
        return self._add(builder, self._reserve_name(builder), given)

    def map(self, items: Any, /, *more: Any, **fixed: Any) -> Any:
        """One instance for each item, at run time. Several lists are zipped."""
        return self._map("zip", (items, *more), fixed)

    def zip(self, *lists: Any, **fixed: Any) -> Any:
        """One instance for each position of equally long lists."""
        return self._map("zip", lists, fixed)

    def product(self, *lists: Any, **fixed: Any) -> Any:
        """One instance for each combination; the last list varies fastest."""
        return self._map("product", lists, fixed)

    def repeat(self, *args: Any, until: Callable[[Any], Any], max: int, **kwargs: Any) -> Any:
        """Run again until the result satisfies `until`. Fails after `max` passes that did not."""
        builder = current_builder(".repeat")
        checked({"until": until, "max": max}, {"until": function, "max": integer(1, 100_000)})
        self._check_arguments(given := CallArguments(args, kwargs))
        name = self._reserve_name(builder)
        builder.open_scope(name, self._with_defaults(builder).get("run_if"), is_map=False)
        output = self._add_inside(builder, name, given)
        if not any(isinstance(each, Output) for each in walk(output)):
            raise DefinitionError(f"{name!r} must return a task's result for `until` to judge.")
        until_id = f"{name}:until"
        body = python_task(builder, until_id, Code(until), "until", [output])
        queue = self._with_defaults(builder).get("queue", DEFAULT_QUEUE)
        policy = Policy(queue=queue)
        builder.add(Node(until_id, body, "none_failed_min_one_success", policy, shown_as=until_id))
        return self._add_outer(builder, name, Loop(builder.close_scope(output), until_id, max))

    def _map(
        self, combine: Literal["zip", "product"], lists: tuple[Any, ...], fixed: dict[str, Any]
    ) -> Any:
        builder = current_builder(".map")
        if not lists:
            raise DefinitionError(f".{combine} needs at least one list to map over.")
        over = tuple(map(_list_binding, lists))
        name = self._reserve_name(builder)
        items = [
            Placeholder(Item(name, n, (), _item_type(builder, each)), f"The item of {name!r}")
            for n, each in enumerate(over)
        ]
        self._check_arguments(given := self._with_items(items, fixed))
        builder.open_scope(name, self._with_defaults(builder).get("run_if"), is_map=True)
        scope = builder.close_scope(self._add_inside(builder, name, given))
        concurrency = self._with_defaults(builder).get("concurrency")
        return self._add_outer(builder, name, Map(over, scope, combine, concurrency))

    def _with_items(self, items: list[Placeholder], fixed: dict[str, Any]) -> CallArguments:
        """The items go to the first parameters that are not fixed."""
        names = list(self._signature().parameters)
        if fixed.keys().isdisjoint(names[: len(items)]):
            return CallArguments(tuple(items), fixed)
        free = [name for name in names if name not in fixed]
        if len(free) < len(items):
            raise DefinitionError(f"{self._name} has no parameter left for the item.")
        return CallArguments((), fixed | dict(zip(free, items, strict=False)))

    def _add_outer(self, builder: Builder, name: str, body: Map | Loop) -> NodeHandle:
        options = self._with_defaults(builder)
        # The callback is for the failures that are no instance's, as when a loop reaches its `max`.
        outer = {key: options[key] for key in (*OUTER_OPTIONS, "on_failure") if key in options}
        builder.add(node_of(builder, name, body, outer))
        return NodeHandle(name)

    @property
    def _name(self) -> str:
        return self._options.get("name") or getattr(self.function, "__name__", "").strip("<>")

    def _with_defaults(self, builder: Builder) -> dict[str, Any]:
        return builder.defaults | self._options

    def _reserve_name(self, builder: Builder) -> str:
        return builder.reserve_name(self._name, is_chosen=self._is_named_for_this_use)

    def _signature(self) -> inspect.Signature:
        if self not in _signatures:
            _signatures[self] = inspect.signature(self.function)
        return _signatures[self]

    def _check_arguments(self, given: CallArguments) -> None:
        try:
            self._signature().bind(*given.args, **given.kwargs)
        except TypeError as problem:
            has_options = given.kwargs.keys() & self.known_options
            hint = " Options go in .options(...)." if has_options else ""
            raise DefinitionError(f"{self._name}() cannot be called so: {problem}.{hint}") from None

    def _add(self, builder: Builder, name: str, given: CallArguments) -> Any:
        raise NotImplementedError

    def _add_inside(self, builder: Builder, name: str, given: CallArguments) -> Binding:
        """Add it as the contents of a map or loop, and give its result."""
        raise NotImplementedError


def _item_type(builder: Builder, items: Binding) -> ParamType | None:
    if isinstance(items, Param) and not items.path:
        return builder.param_types[items.name].item
    return None


def _list_binding(items: object) -> Binding:
    if not isinstance(items, Placeholder) and not callable(items):
        if isinstance(items, str | bytes | Mapping | set | frozenset) or not isinstance(
            items, Iterable
        ):
            raise DefinitionError(f".map needs a list of items, not {items!r:.60}.")
        items = list(items)
    return to_binding(items, "The list to map over")


def python_task(
    builder: Builder,
    node: str,
    code: Code,
    role: str,
    args: Iterable[Binding] = (),
    kwargs: Mapping[str, Binding] | None = None,
    **config: Any,
) -> Task:
    args = tuple(args)
    loop = next((draft.owner for draft in builder.drafts[::-1] if not draft.is_map), None)
    types = builder.flow.add_task(node, code.function, args, kwargs or {}, loop)
    builder.code[node] = code._replace(types=types)
    config |= {"file": builder.entry, "function": qualified_name(code.function), "role": role}
    inputs: dict[str, Binding] = {}
    if args:
        inputs["args"] = bindings.List(args)
    if kwargs:
        inputs["kwargs"] = bindings.Dict(dict(kwargs))
    return Task("python", config, inputs)


def node_of(
    builder: Builder, id: str, body: Body, options: Mapping[str, Any], *, waits: bool = False
) -> Node:
    run_if, notify = options.get("run_if", "all_success"), options.get("notify", {})
    policy = policy_of(options, waits=waits)
    if policy.cache and not (isinstance(body, Task) and body.config.get("role") == "task"):
        raise DefinitionError(
            f"{id!r} cannot have `cache`, which is only for a @task function. Leave it out, or "
            "set cache=False, which also overrides the `defaults` of its workflow or group."
        )
    return Node(id, body, run_if, policy, callbacks_of(builder, id, options), notify=notify)


def callbacks_of(
    builder: Builder, node: str, options: Mapping[str, Any]
) -> dict[CallbackEvent, Task]:
    return {
        event: python_task(builder, callback_id(node, event), Code(options[event]), "callback")
        for event in CALLBACK_EVENTS
        if options.get(event)
    }
