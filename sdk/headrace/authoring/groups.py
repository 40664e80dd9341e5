"""@group: a reusable sub-graph. Called plainly, it is only a prefix on its tasks' names."""

from itertools import islice
from typing import Any

from msgspec.structs import replace

from headrace.authoring.builder import Builder, EdgeSource
from headrace.authoring.node_function import OUTER_OPTIONS, Arguments, CallArguments, NodeFunction
from headrace.authoring.placeholders import Placeholder, Subgraph, SubgraphHandle, to_binding
from headrace.authoring.task_options import TASK_OPTIONS, task_defaults
from headrace.authoring.tasks import Decorator
from headrace_model.bindings import Binding
from headrace_model.errors import DefinitionError
from headrace_model.joins import Join


class GroupFunction(NodeFunction[Arguments]):
    known_options = {
        "defaults": task_defaults,
        **{name: TASK_OPTIONS[name] for name in ("name", "concurrency", *OUTER_OPTIONS)},
    }

    def _add(self, builder: Builder, name: str, given: CallArguments) -> SubgraphHandle:
        for option in self._options.keys() & set(OUTER_OPTIONS) - {"run_if", "allow_failure"}:
            raise DefinitionError(
                f"A group takes {option!r} only when it is mapped or repeated. "
                f"Put it on a task of {name!r}, or in the group's `defaults`."
            )
        draft = builder.drafts[-1]
        nodes_before, edges_before = len(draft.nodes), len(draft.edges)
        shared = {key: value for key, value in self._options.items() if key == "allow_failure"}
        output = self._run_body(builder, name, shared, given)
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
        leaves = tuple(EdgeSource(node) for node in members if node not in sources)
        return SubgraphHandle(output, f"The result of {name!r}", roots, leaves)

    def _add_inside(self, builder: Builder, name: str, given: CallArguments) -> Binding:
        return self._run_body(builder, name, {}, given)

    def _run_body(
        self, builder: Builder, name: str, shared: dict[str, Any], given: CallArguments
    ) -> Binding:
        with builder.inside_group(name, shared | self._options.get("defaults", {})):
            returned = self.function(*given.args, **given.kwargs)
        if isinstance(returned, Subgraph) and not isinstance(returned, Placeholder):
            returned = None  # it ends in `return a >> [b, c]`
        return to_binding(returned, f"The result of the group {name!r}")


def _added_since(collected: dict[Any, Any], count: int) -> list[Any]:
    return list(islice(reversed(collected), len(collected) - count))[::-1]


def _set_run_if(builder: Builder, roots: tuple[str, ...], run_if: str | Join) -> None:
    draft = builder.drafts[-1]
    for root in roots:
        draft.nodes[root] = node = replace(draft.nodes[root], run_if=run_if)
        for source in sorted(node.join.sources):
            builder.add_edge(EdgeSource(source), root)


group = Decorator(GroupFunction, "A function that adds several tasks, named `group.task`.")
