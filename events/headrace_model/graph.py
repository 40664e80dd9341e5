"""A workflow's spec, indexed by node, with each node's dependencies worked out."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import chain

from headrace_model import joins
from headrace_model.address import ROOT, Address
from headrace_model.bindings import Binding, Item, Output, Text, walk
from headrace_model.errors import DefinitionError, suggest
from headrace_model.policy import Policy
from headrace_model.spec import (
    CallbackEvent,
    ChildRun,
    EventWait,
    Loop,
    Map,
    Node,
    Scope,
    Task,
    Workflow,
)

# A run ends only after its callbacks, so one that hangs must not hold it for ever.
CALLBACK_TIMEOUT = timedelta(minutes=10)


@dataclass(slots=True)
class Dependency:
    """What `target` needs of `source`, which is in the same scope."""

    source: str
    target: str
    is_parent: bool = False  # its ending counts in the target's join
    is_awaited: bool = False  # the target gets no verdict before it ends, whatever the join
    outcomes: tuple[str, ...] | None = None
    parts: tuple[str, ...] = ()  # as on Edge


@dataclass(slots=True)
class NodeInfo:
    """A node, with where it sits in the graph and what it depends on."""

    node: Node
    owner: str  # the map or loop that it is in, or ROOT
    depth: int  # how many maps and loops are around it
    is_callback: bool = False
    upstream: dict[str, Dependency] = field(default_factory=dict)
    downstream: list[Dependency] = field(default_factory=list)
    outer_upstream: dict[str, Dependency] = field(default_factory=dict)  # outside its Airflow map
    reads: tuple[Output | Item, ...] = ()
    has_texts: bool = False  # Databricks only: an input has a `Text` to fill in
    parents: int = 0  # how many of its dependencies are parents
    awaited: int = 0  # and how many are awaited

    def dependencies(self) -> Iterator[Dependency]:
        return chain(self.upstream.values(), self.outer_upstream.values())

    @property
    def is_leaf(self) -> bool:
        return not any(dep.is_parent for dep in self.downstream)


def callback_id(node: str, event: CallbackEvent) -> str:
    return f"{node}:{event}"


def reachable(start: str, onward: Mapping[str, Iterable[str]]) -> set[str]:
    """`start`, and all that following `onward` leads to."""
    found, frontier = {start}, [start]
    while frontier:
        new = set(onward.get(frontier.pop(), ())) - found
        found |= new
        frontier += new
    return found


def inputs_of(node: Node) -> tuple[Binding, ...]:
    match node.body:
        case Task(inputs=named) | ChildRun(params=named):
            return tuple(named.values())
        case Map(over):
            return over
        case EventWait(key=key) if key is not None:
            return (key,)
    return ()


class Graph:
    """Raises DefinitionError if a name is used twice or a reference leads nowhere."""

    def __init__(self, workflow: Workflow) -> None:
        self.workflow = workflow
        self.nodes: dict[str, NodeInfo] = {}
        self.scopes: dict[str, Scope] = {}
        self._add_scope(workflow.root, ROOT, depth=0)
        self._add_callbacks(ROOT, workflow.callbacks, Policy(), ROOT, depth=0)
        for owner, scope in self.scopes.items():
            self._add_dependencies(owner, scope)
        for info in self.nodes.values():
            info.parents = sum(dep.is_parent for dep in info.dependencies())
            info.awaited = sum(dep.is_awaited for dep in info.dependencies())
        self.result_nodes = {owner: self._result_nodes(each) for owner, each in self.scopes.items()}
        self.leaves = frozenset(workflow.leaves)
        self.reads_earlier_runs = any(
            node.policy.depends_on_past
            or (isinstance(node.body, Task) and node.body.queries_planner)
            for node in workflow.root.all_nodes()
        )

    def label(self, address: Address) -> str:
        return address.label(self.nodes[address.node].node.name)

    def labels_around(self, address: Address) -> tuple[str, ...]:
        """The labels of the maps and loops that an instance is in, outermost first."""
        if (owner := self.nodes[address.node].owner) == ROOT:
            return ()
        outer = self.seen_from(address, owner)
        return (*self.labels_around(outer), self.label(outer))

    def outline(self) -> dict[str, list[str]]:
        """Each task that the user named, with its parents."""
        return {
            node: sorted(dep.source for dep in info.upstream.values() if dep.is_parent)
            for node, info in self.nodes.items()
            if info.node.shown_as is None
        }

    def enclosing(self, node: str) -> Iterator[NodeInfo]:
        """The node, then the maps and loops around it, innermost first."""
        while node != ROOT:
            info = self.nodes[node]
            yield info
            node = info.owner

    def seen_from(self, reader: Address, node: str) -> Address:
        """The instance of `node` that `reader` means: the one in its own item or pass."""
        return Address(node, reader.indexes[: self.nodes[node].depth])

    def ancestors(self, node: str) -> set[str]:
        found: set[str] = set()
        frontier = [info.node.id for info in self.enclosing(node)]
        while frontier:
            for dep in self.nodes[frontier.pop()].upstream.values():
                if dep.is_parent and dep.source not in found:
                    found.add(dep.source)
                    frontier.append(dep.source)
        return found

    def ended_before(self, node: str) -> set[str]:
        """The nodes that have ended whenever this one runs, in any order of events."""
        if self.nodes[node].is_callback:
            of, _, event = node.rpartition(":")
            if of == ROOT:
                return {each.id for each in self.workflow.root.nodes}
            return self.ended_before(of) | (set() if event == "on_retry" else {of})
        visited: set[tuple[str, bool]] = set()
        frontier = [(info.node.id, True) for info in self.enclosing(node)]
        while frontier:
            current, ran = frontier.pop()
            for earlier in self._ended_with(self.nodes[current], ran):
                if earlier not in visited:
                    visited.add(earlier)
                    frontier.append(earlier)
        return {source for source, _ in visited}

    @staticmethod
    def _ended_with(info: NodeInfo, ran: bool) -> Iterator[tuple[str, bool]]:
        """What must have ended for this node to have run (or been decided), and if that ran."""
        join = info.node.join
        needs_one = joins.decide(join, frozenset(), frozenset(), 1) is None
        waited_for_parents = (
            join.waits_for_all
            or (info.parents == 1 and needs_one)
            or (ran and not joins.may_run_early(join))
        )
        parents_ran = ran and joins.needs_parents_to_have_run(join)
        for dep in info.upstream.values():
            if dep.is_awaited or waited_for_parents:
                yield dep.source, dep.is_parent and parents_ran

    def _result_nodes(self, scope: Scope) -> list[str]:
        """The nodes whose results make up that of a scope, or else its last ones."""
        reads = reads_of(scope.output) if scope.output else ()
        sources = [read.node for read in reads if isinstance(read, Output)]
        return sources or [node.id for node in scope.nodes if self.nodes[node.id].is_leaf]

    def _add_scope(self, scope: Scope, owner: str, depth: int) -> None:
        self.scopes[owner] = scope
        for node in scope.nodes:
            if first := self.nodes.get(node.id):
                other = f" (the first is at {first.node.where})" if first.node.where else ""
                raise DefinitionError(
                    f"Two tasks are named {node.name!r}{other}. Give one another name.", node.where
                )
            self.nodes[node.id] = NodeInfo(node, owner, depth)
            self._add_callbacks(node.id, node.callbacks, node.policy, owner, depth)
            if isinstance(node.body, Map | Loop):
                self._add_scope(node.body.scope, node.id, depth + 1)

    def _add_callbacks(
        self, of: str, tasks: Mapping[CallbackEvent, Task], policy: Policy, owner: str, depth: int
    ) -> None:
        for event, task in tasks.items():
            name = f"{self.nodes[of].node.name}:{event}" if of else event
            own = Policy(queue=policy.queue, timeout=CALLBACK_TIMEOUT)
            node = Node(callback_id(of, event), task, policy=own, shown_as=name)
            self.nodes[node.id] = NodeInfo(node, owner, depth, is_callback=True)

    def _add_dependencies(self, owner: str, scope: Scope) -> None:
        body = None if owner == ROOT else self.nodes[owner].node.body
        is_airflow_map = isinstance(body, Map) and body.is_airflow_map
        for edge in scope.edges:
            is_outer = is_airflow_map and edge.source in self.nodes[owner].upstream
            for end in (edge.target,) if is_outer else (edge.source, edge.target):
                if self._info(end, None).owner != owner:
                    raise DefinitionError(f"An edge reaches {end!r} from outside its map or loop.")
            if is_outer:
                dep = Dependency(edge.source, edge.target)
                dep = self.nodes[edge.target].outer_upstream.setdefault(edge.source, dep)
            else:
                dep = self._dependency(edge.source, edge.target)
            dep.is_parent |= edge.is_parent
            dep.is_awaited |= is_outer or not edge.is_parent
            dep.parts += edge.parts if edge.is_parent or not dep.is_parent else ()
            if edge.outcomes is not None:
                dep.outcomes = (*(dep.outcomes or ()), *edge.outcomes)
                dep.is_awaited = True
        for node in scope.nodes:
            info = self.nodes[node.id]
            info.reads = reads_of(*inputs_of(node))
            info.has_texts = any(isinstance(each, Text) for each in walk(*inputs_of(node)))
            self._await_reads(node, info.reads)
            # A formula tests only the parents that it names, but waits for the others too.
            if named := node.join.sources:
                for dep in info.upstream.values():
                    dep.is_awaited |= dep.source not in named
        if scope.output is not None and owner != ROOT:
            inside = {node.id for node in scope.nodes}
            outer = tuple(read for read in reads_of(scope.output) if read.node not in inside)
            self._await_reads(self.nodes[owner].node, outer)

    def _await_reads(self, reader: Node, reads: tuple[Output | Item, ...]) -> None:
        for read in reads:
            if isinstance(read, Item):
                continue
            source = self._info(read.node, reader.where)
            around = (info for info in self.enclosing(reader.id) if info.owner == source.owner)
            if (waiter := next(around, None)) is None:
                raise DefinitionError(
                    f"{reader.name!r} reads {source.node.name!r}, which is inside a map or loop "
                    "that it is not in. Return that result from the group, and read the group's.",
                    reader.where,
                )
            self._dependency(read.node, waiter.node.id).is_awaited = True

    def _dependency(self, source: str, target: str) -> Dependency:
        upstream = self.nodes[target].upstream
        if source not in upstream:
            upstream[source] = Dependency(source, target)
            self.nodes[source].downstream.append(upstream[source])
        return upstream[source]

    def _info(self, node: str, where: str | None) -> NodeInfo:
        if node not in self.nodes:
            raise DefinitionError(f"No task is named {node!r}. {suggest(node, self.nodes)}", where)
        return self.nodes[node]


def reads_of(*bindings: Binding) -> tuple[Output | Item, ...]:
    return tuple(dict.fromkeys(each for each in walk(*bindings) if isinstance(each, Output | Item)))
