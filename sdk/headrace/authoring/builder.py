"""Collects the nodes and edges that a workflow's body adds, and turns them into scopes."""

from __future__ import annotations

import inspect
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msgspec.structs import replace

from headrace.authoring.branch_edges import label_edges
from headrace.execution.call import Code
from headrace.values.flow import Flow
from headrace_model import limits
from headrace_model.assets import Declaration
from headrace_model.bindings import Binding, Output, Template, walk
from headrace_model.errors import DefinitionError, suggest
from headrace_model.graph import inputs_of
from headrace_model.names import require_name
from headrace_model.params import ParamType
from headrace_model.spec import Edge, Node, Scope, Task
from headrace_model.validation import too_many_tasks

_HEADRACE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep


class EdgeSource(NamedTuple):
    """Where an edge starts: a node, or one side of a condition."""

    node: str
    outcome: str | None = None


@dataclass
class ScopeDraft:
    """A scope that is still being written."""

    owner: str | None
    is_map: bool = False
    run_if: object = None  # that of the map or loop that owns it
    nodes: dict[str, Node] = field(default_factory=dict)
    edges: dict[tuple[EdgeSource, str], None] = field(default_factory=dict)
    outside_parents: dict[str, str] = field(default_factory=dict)
    groups: dict[str, tuple[str, ...]] = field(default_factory=dict)  # the groups around each node


class Builder:
    def __init__(self, workflow: str, root: str, entry: str, defaults: Mapping[str, Any]) -> None:
        """`entry` is the file, under `root`, that a worker must load to find the code again."""
        self.workflow = workflow
        self.entry = entry
        self.defaults = dict(defaults)
        self.param_types: dict[str, ParamType] = {}
        self.code: dict[str, Code] = {}
        self.flow = Flow()
        self.declarations: list[Declaration] = []  # of the tasks' outlets
        self.drafts = [ScopeDraft(None)]
        self.groups: tuple[str, ...] = ()
        self.root = root
        self._names: dict[str, str | None] = {}
        self._repeats = Counter[str]()
        self._scope_of: dict[str, ScopeDraft] = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def where(self) -> str | None:
        line = users_line()
        return self.locate(*line) if line else None

    def locate(self, file: str, line: int) -> str:
        return f"{file.removeprefix(self.root + os.sep)}:{line}"

    def reserve_name(self, name: str, *, is_chosen: bool) -> str:
        """The full name for a node or group. One that the user did not choose is numbered."""
        base = full = ".".join((*self.groups[-1:], require_name("task", name)))
        while full in self._names and not is_chosen:
            self._repeats[base] += 1
            full = f"{base}_{self._repeats[base] + 1}"
        if full in self._names:
            raise DefinitionError(
                f"Two tasks are named {full!r} (the first is at {self._names[full]}). "
                "Give one of them another name."
            )
        if len(self._names) >= 2 * limits.WORKFLOW_TASKS:  # groups have names too
            raise too_many_tasks(self.workflow, None)
        self._names[full] = self.where()
        return full

    def add(self, node: Node) -> None:
        """Add a node, with an edge from each task whose result it takes or that it names."""
        draft = self.drafts[-1]
        draft.nodes[node.id] = self.flow.nodes[node.id] = replace(node, where=self.where())
        draft.groups[node.id] = self.groups
        self._scope_of[node.id] = draft
        for source in sorted(node.join.sources):
            if self._scope_of.get(source) is not draft:
                raise DefinitionError(f"run_if cannot name {source!r} across a map or loop.")
            self.add_edge(EdgeSource(source), node.id)
        for binding in inputs_of(node):
            self._add_data_edges(binding, node.id)

    def _add_data_edges(self, binding: Binding, reader: str) -> None:
        # What a template reads by name is waited for, but is not a parent.
        parts = list(walk(binding))
        named = {id(read) for t in parts if isinstance(t, Template) for read in t.tasks.values()}
        for part in parts:
            if isinstance(part, Output) and id(part) not in named:
                self.add_edge(EdgeSource(part.node), reader)

    def add_edge(self, source: EdgeSource, target: str) -> None:
        """An edge from outside the map or loop being written goes to that map or loop."""
        scope = self._scope_of.get(source.node)
        depth = next((n for n, draft in enumerate(self.drafts) if draft is scope), None)
        target_scope = self._scope_of.get(target)
        if scope is None or target_scope is None:
            raise DefinitionError(f"{source.node!r} or {target!r} belongs to another workflow.")
        if depth is None or not any(draft is target_scope for draft in self.drafts[depth:]):
            raise DefinitionError(
                f"The edge from {source.node!r} to {target!r} would cross the border of a map or "
                "loop. Return the result from the group, and use the group's result outside it."
            )
        if target_scope is not scope:
            enclosing = self.drafts[depth + 1]
            if source.outcome:
                raise _crossing_error(source.node, enclosing, target, None)
            target_scope.outside_parents[target] = source.node
            target = enclosing.owner or target
        scope.edges[source, target] = None

    @contextmanager
    def inside_group(self, name: str, defaults: Mapping[str, Any]) -> Iterator[None]:
        outer = self.groups, self.defaults
        self.groups, self.defaults = (*self.groups, name), self.defaults | dict(defaults)
        try:
            yield
        finally:
            self.groups, self.defaults = outer

    def open_scope(self, owner: str, run_if: object, *, is_map: bool) -> None:
        self.drafts.append(ScopeDraft(owner, is_map, run_if))

    def close_scope(self, output: Binding | None) -> Scope:
        draft = self.drafts.pop()
        if not draft.nodes and draft.owner:
            raise DefinitionError(f"The group {draft.owner!r} has no tasks. Call one in its body.")
        children = {target for _, target in draft.edges}
        for node in draft.nodes.values():
            has_own_rule = not node.shown_as and node.run_if not in ("all_success", draft.run_if)
            if has_own_rule and node.id in draft.outside_parents and node.id not in children:
                raise _crossing_error(draft.outside_parents[node.id], draft, node.id, node.where)
            self._resolve_task_names(node, draft.groups[node.id])
        edges = [
            Edge(source.node, target, (source.outcome,) if source.outcome else None)
            for source, target in draft.edges
        ]
        nodes, edges = label_edges(draft.nodes, edges, draft.groups)
        return Scope(tuple(nodes), tuple(edges), output)

    def _resolve_task_names(self, node: Node, groups: tuple[str, ...]) -> None:
        """Inside a group, a template may name the group's own tasks without their prefix."""

        def resolve(read: Output) -> Output:
            for name in (*(f"{group}.{read.node}" for group in reversed(groups)), read.node):
                if name in self._scope_of:
                    return replace(read, node=name)
            raise DefinitionError(
                f"No task is named {read.node!r}. {suggest(read.node, self._scope_of)}", node.where
            )

        if isinstance(node.body, Task):
            for binding in walk(*node.body.inputs.values()):
                if isinstance(binding, Template):
                    binding.tasks.update({key: resolve(r) for key, r in binding.tasks.items()})


def users_line() -> tuple[str, int] | None:
    """The innermost file and line of the user's own code."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith(_HEADRACE_FOLDER):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno) if frame else None


def _crossing_error(
    source: str, enclosing: ScopeDraft, target: str, where: str | None
) -> DefinitionError:
    return DefinitionError(
        f"{source!r} is outside {enclosing.owner!r}, which is mapped or repeated, so it can only "
        f"decide whether all of that runs, and not {target!r} alone. Put the edge and run_if on "
        "the group, or decide again inside it.",
        where,
    )


_current: ContextVar[Builder | None] = ContextVar("builder", default=None)


def active_builder() -> Builder | None:
    return _current.get()


def current_builder(what: str) -> Builder:
    if (builder := _current.get()) is None:
        raise DefinitionError(f"{what} can only be used in the body of a @workflow or @group.")
    return builder
