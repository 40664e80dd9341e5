"""A DAG's tasks and dependencies as scopes, nodes and edges."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from airflow.sdk import BranchMixIn, SkipMixin, XComArg
from msgspec.structs import replace

from headrace.airflow import internals
from headrace.airflow.load import trigger_rules
from headrace.airflow.load.unsupported import Refused
from headrace_model import joins
from headrace_model.bindings import Binding, Indexes, Literal, Output
from headrace_model.joins import Join
from headrace_model.policy import Policy
from headrace_model.spec import Edge, Map, Node, Scope, Task
from headrace_model.validation import find_cycle

RETURN_KEY = "return_value"


def name_of(task: Any) -> str:
    """An id may be a member of a text enum, which `str` would spell otherwise."""
    return str.__str__(task.task_id)


def group_of(task: Any) -> Any:
    """The mapped group that a task is in, or None."""
    return task.get_closest_mapped_task_group()


def class_of(task: Any) -> type:
    return task.operator_class if task.is_mapped else type(task)


def lists_of(mapped: Any) -> list[Any]:
    """Those that a task or group is expanded over. Any may be an XComArg."""
    expansion = internals.expansion_of(mapped)
    return list(expansion.values()) if isinstance(expansion, Mapping) else [expansion]


def _home(task: Any) -> str:
    """The node of the root scope that it is, or is in."""
    return str.__str__(group.group_id) if (group := group_of(task)) else name_of(task)


def _rule(task: Any) -> str:
    return str(getattr(task.trigger_rule, "value", task.trigger_rule))


def _sorted(tasks: Any) -> list[Any]:
    return sorted(tasks, key=name_of)


def may_skip(task: Any) -> set[str]:
    """The tasks that this one can skip whatever their rules, and that need an edge for it."""
    kind = class_of(task)
    if not (task.inherits_from_skipmixin or issubclass(kind, SkipMixin)):
        return set()
    children = set(task.downstream_task_ids)
    if issubclass(kind, BranchMixIn) or not getattr(task, "ignore_downstream_trigger_rules", True):
        return children
    later = {each.task_id: each for each in task.get_flat_relatives(upstream=False)}
    skipped = {name for name, each in later.items() if not each.is_teardown}
    return children | {name for name in skipped if not follows(later[name], skipped)}


def follows(task: Any, skipped: set[str]) -> bool:
    """Whether skipping those skips this one too, by its own rule."""
    return _rule(task) == "all_success" and set(task.upstream_task_ids) <= skipped


def leaves_of(dag: Any) -> tuple[str, ...]:
    """The tasks that decide a run's result. Teardowns are left out unless they ask not to be."""

    def counts(task: Any) -> bool:
        return bool(not task.is_teardown or task.on_failure_fail_dagrun)

    leaves = [t for t in dag.tasks if counts(t) and not any(map(counts, t.downstream_list))]
    return tuple(sorted(task.task_id for task in leaves or dag.leaves))


class Shape:
    """`node_of` gives a task's node, with no regard to the tasks around it."""

    def __init__(self, dag: Any, node_of: Callable[[Any], Node]) -> None:
        self._dag = dag
        self._node_of = node_of
        self._skips = {task.task_id: may_skip(task) for task in dag.tasks}
        self._skipped_by: dict[str, list[Any]] = defaultdict(list)
        for name, targets in self._skips.items():
            for target in targets:
                self._skipped_by[target].append(dag.task_dict[name])
        self._has_setups = any(task.is_setup for task in dag.tasks)

    def root(self) -> Scope:
        members: dict[str, list[Any]] = defaultdict(list)
        for task in self._dag.tasks:
            members[_home(task)].append(task)
        nodes, edges = [], []
        for tasks in members.values():
            node, into = self._group(tasks) if group_of(tasks[0]) else self._single(tasks[0])
            nodes.append(node)
            edges += into
        self._refuse_a_way_back_in(edges)
        return Scope(tuple(nodes), tuple(dict.fromkeys(edges)))

    def _single(self, task: Any) -> tuple[Node, list[Edge]]:
        node, edges = self._node(task)
        if not task.is_mapped:
            return node, edges
        inner = replace(
            node,
            id=f"{node.id}[]",
            shown_as=node.id,
            run_if="all_success",
            policy=replace(node.policy, depends_on_past=False),
        )
        scope = Scope((inner,), output=Output(inner.id))
        body = self._map(task, scope, task.max_active_tis_per_dagrun)
        run_if = node.run_if if node.run_if == "all_success" else _expandable(node.join, task)
        policy = Policy(depends_on_past=node.policy.depends_on_past)
        return Node(node.id, body, run_if, policy, where=node.where), edges

    def _group(self, tasks: list[Any]) -> tuple[Node, list[Edge]]:
        group = group_of(tasks[0])
        if len(list(tasks[0].iter_mapped_task_groups())) > 1:
            raise Refused(tasks[0], "A mapped group is inside another. Expand one over all pairs.")
        for task in tasks:
            if task.depends_on_past:
                raise Refused(task, "Move depends_on_past to a task before its mapped group.")
        nodes, edges = zip(*map(self._node, tasks), strict=True)
        inside, own = [edge for each in edges for edge in each], {node.id for node in nodes}
        into = [
            Edge(e.source, group.group_id, parts=e.parts) for e in inside if e.source not in own
        ]
        limits = [task.max_active_tis_per_dagrun for task in tasks]
        body = self._map(
            group, Scope(nodes, tuple(inside)), min(filter(None, limits), default=None)
        )
        join = _expandable(trigger_rules.AFTER_ALL, group)
        return Node(group.group_id, body, join, where=nodes[0].where), into

    def _node(self, task: Any) -> tuple[Node, list[Edge]]:
        """With the edges that lead to it."""
        node, rule = self._node_of(task), _rule(task)
        waited: list[Any] = []
        run_if: str | Join = rule
        if rule == "all_done_setup_success":
            setups = [each for each in _sorted(task.upstream_list) if each.is_setup]
            run_if = trigger_rules.teardown([self._named(each, task) for each in setups])
            within = {t for each in setups for t in each.get_flat_relative_ids(upstream=False)}
            earlier = _sorted(task.get_flat_relatives(upstream=True))
            waited = [each for each in earlier if task.is_teardown and each.task_id in within]
        elif self._has_setups and rule != "always" and not task.is_teardown:
            setups = _sorted(task.get_upstreams_only_setups())
            waited = [each for each in setups if each.task_id not in task.upstream_task_ids]
            parents = {_home(each) for each in task.upstream_list} - {_home(task)}
            if rule != "all_success" and any(_home(each) in parents for each in waited):
                raise Refused(task, "Its setup is in a mapped group. Add a teardown to that group.")
            if waited:
                run_if = trigger_rules.needing(
                    joins.RULES[rule], (self._named(t, task) for t in waited)
                )
        node = replace(node, run_if=run_if)
        if isinstance(node.body, Task) and not joins.may_run_early(
            joins.RULES.get(rule, node.join)
        ):
            node = replace(node, body=replace(node.body, inputs=dict(_arguments(task))))
        sources = (*_sorted(task.upstream_list), *self._skipped_by[task.task_id], *waited)
        return node, [self._edge(each, task) for each in {t.task_id: t for t in sources}.values()]

    @staticmethod
    def _named(source: Any, target: Any) -> str:
        return name_of(source) if _home(source) == _home(target) else _home(source)

    def _edge(self, source: Any, target: Any) -> Edge:
        name, chooses = self._named(source, target), target.task_id in self._skips[source.task_id]
        parts = () if name == source.task_id else (source.task_id,)
        if chooses and (parts or source.is_mapped):
            raise Refused(
                source,
                f"It is mapped, so its instances could disagree on whether {target.task_id!r} "
                "runs. Put the two in one mapped @task_group, or decide in an unmapped task.",
            )
        outcomes = (target.task_id,) if chooses else None
        is_parent = source.task_id in target.upstream_task_ids
        return Edge(name, name_of(target), outcomes, parts, is_parent)

    def _map(self, mapped: Any, scope: Scope, concurrency: int | None) -> Map:
        over = tuple(map(_indexes, lists_of(mapped)))
        return Map(over, scope, "product", concurrency, "skipped", is_airflow_map=True)

    def _refuse_a_way_back_in(self, edges: list[Edge]) -> None:
        before = defaultdict(list)
        for edge in edges:
            before[edge.target].append(edge.source)
        if cycle := find_cycle(before):
            raise Refused(
                next(task for task in self._dag.tasks if group_of(task) and _home(task) in cycle),
                f"A path leaves its mapped group and comes back in: {' >> '.join(cycle)}. "
                "Split the group in two there.",
            )


def _indexes(items: Any) -> Binding:
    """Airflow picks each instance's item by its index, so only the count is ours to know."""
    match items:
        case internals.MapXComArg():
            return _indexes(items.arg)
        case internals.ConcatXComArg():
            return Indexes(tuple(_indexes(each) for each in items.args), "sum")
        case internals.ZipXComArg():
            how: Any = "min" if items.fillvalue is internals.NOTSET else "max"
            return Indexes(tuple(_indexes(each) for each in items.args), how)
        case internals.PlainXComArg(operator=source) if group_of(source):
            raise Refused(
                source,
                "It is in a mapped group, and another task is expanded over it. Collect its "
                "results in an unmapped task, and expand over that.",
            )
        case internals.PlainXComArg(operator=source):
            return Indexes((Output(source.task_id),))
    return Literal(list(range(len(items))))


def _expandable(join: Join, mapped: Any) -> Join:
    sources = _sorted(set(mapped.iter_mapped_dependencies()))
    whole = [each for each in sources if not each.is_mapped]
    rest = [each.task_id for each in sources if each.is_mapped]
    return trigger_rules.needing(join, (each.task_id for each in whole), rest)


def _arguments(task: Any) -> Iterator[tuple[str, Binding]]:
    """The results that it is sure to pull, which travel with it so that it need not ask."""
    holders = [task.partial_kwargs, internals.expansion_of(task)] if task.is_mapped else [task]
    if group := group_of(task):
        holders.append(internals.expansion_of(group))
    for source, key in XComArg.iter_xcom_references(holders):
        is_within_reach = not group_of(source) or group_of(source) is group
        if key == RETURN_KEY and is_within_reach and source.dag is task.dag:
            yield source.task_id, Output(source.task_id)
