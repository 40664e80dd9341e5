"""@group: a reusable sub-graph. Called plainly, it is only a prefix on its tasks' names."""

from itertools import islice
from typing import Any

from msgspec.structs import replace

from headrace.authoring.builder import Builder, Exit
from headrace.authoring.node_function import MAP_OR_LOOP_OPTIONS, Arguments, NodeFunction
from headrace.authoring.placeholders import Added, Flow, Placeholder, to_binding
from headrace.authoring.task_options import TASK_OPTIONS, task_defaults
from headrace.authoring.tasks import Decorator
from headrace_model.bindings import Binding
from headrace_model.errors import DefinitionError
from headrace_model.joins import Join


class GroupFunction(NodeFunction[Arguments]):
    known_options = {
        "defaults": task_defaults,
        **{name: TASK_OPTIONS[name] for name in ("name", "concurrency", *MAP_OR_LOOP_OPTIONS)},
    }

    def _add(
        self, builder: Builder, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Added:
        for option in self._options.keys() & set(MAP_OR_LOOP_OPTIONS) - {"run_if", "allow_failure"}:
            raise DefinitionError(
                f"A group takes {option!r} only when it is mapped or repeated. "
                f"Put it on a task of {name!r}, or in the group's `defaults`."
            )
        draft = builder.drafts[-1]
        nodes_before, edges_before = len(draft.nodes), len(draft.edges)
        shared = {key: value for key, value in self._options.items() if key == "allow_failure"}
        output = self._run_body(builder, name, shared, args, kwargs)
        members = _added_since(draft.nodes, nodes_before)
        if not members:
            raise DefinitionError(f"The group {name!r} has no tasks. Call one in its body.")
        inside = set(members)
        edges = [
            (a.node, b) for a, b in _added_since(draft.edges, edges_before) if a.node in inside
        ]
        targets = {target for _, target in edges}
        sources = {source for source, target in edges if target in inside}
        roots = tuple(node for node in members if node not in targets)
        if run_if := self._options.get("run_if"):
            _set_run_if(builder, roots, run_if)
        leaves = tuple(Exit(node) for node in members if node not in sources)
        return Added(output, f"The result of {name!r}", roots, leaves)

    def _add_inside(
        self, builder: Builder, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Binding:
        return self._run_body(builder, name, {}, args, kwargs)

    def _run_body(
        self,
        builder: Builder,
        name: str,
        shared: dict[str, Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Binding:
        with builder.inside_group(name, shared | self._options.get("defaults", {})):
            returned = self.function(*args, **kwargs)
        if isinstance(returned, Flow) and not isinstance(returned, Placeholder):
            returned = None  # it ends in `return a >> [b, c]`
        return to_binding(returned, f"The result of the group {name!r}")


def _added_since(collected: dict[Any, Any], count: int) -> list[Any]:
    return list(islice(reversed(collected), len(collected) - count))[::-1]


def _set_run_if(builder: Builder, roots: tuple[str, ...], run_if: str | Join) -> None:
    draft = builder.drafts[-1]
    for root in roots:
        draft.nodes[root] = node = replace(draft.nodes[root], run_if=run_if)
        for source in sorted(node.join.sources):
            builder.add_edge(Exit(source), root)


group = Decorator(GroupFunction, "A function that adds several tasks, named `group.task`.")
