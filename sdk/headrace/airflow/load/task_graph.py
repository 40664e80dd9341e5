"""A DAG's tasks and dependencies as scopes, nodes and edges."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from airflow.sdk import BranchMixIn, SkipMixin, XComArg
from msgspec.structs import replace

from headrace.airflow import internals
from headrace.airflow.errors import Unsupported
from headrace.airflow.internals import RETURN_KEY, class_of, group_of
from headrace.airflow.load import trigger_rules
from headrace_model import joins
from headrace_model.bindings import Binding, Indexes, Literal, Output
from headrace_model.joins import Join
from headrace_model.policy import Policy
from headrace_model.spec import Edge, Map, Node, Scope, Task
from headrace_model.validation import find_cycle


def name_of(task: Any) -> str:
    """An id may be a member of a text enum, which `str` would spell otherwise."""
    return str.__str__(task.task_id)


def lists_of(mapped: Any) -> list[Any]:
    """The lists that a task or group is expanded over. Any may be an XComArg."""
    expansion = internals.expansion_of(mapped)
    return list(expansion.values()) if isinstance(expansion, Mapping) else [expansion]


def _root_node_of(task: Any) -> str:
    """The id of its node in the root scope: its own, or its mapped group's."""
    return str.__str__(group.group_id) if (group := group_of(task)) else name_of(task)


def _name_seen_from(source: Any, target: Any) -> str:
    outer = _root_node_of(source)
    return name_of(source) if outer == _root_node_of(target) else outer


def _rule(task: Any) -> str:
    return str(getattr(task.trigger_rule, "value", task.trigger_rule))


def _sorted(tasks: Any) -> list[Any]:
    return sorted(tasks, key=name_of)


def skippable_by(task: Any) -> set[str]:
    """The tasks that this one can skip whatever their rules, and that need an edge for it."""
    kind = class_of(task)
    if not (task.inherits_from_skipmixin or issubclass(kind, SkipMixin)):
        return set()
    children = set(task.downstream_task_ids)
    if issubclass(kind, BranchMixIn) or not getattr(task, "ignore_downstream_trigger_rules", True):
        return children
    later = {each.task_id: each for each in task.get_flat_relatives(upstream=False)}
    skipped = {name for name, each in later.items() if not each.is_teardown}
    return children | {name for name in skipped if not is_skipped_with(later[name], skipped)}


def is_skipped_with(task: Any, skipped: set[str]) -> bool:
    """Whether its trigger rule skips this task once those are skipped."""
    return _rule(task) == "all_success" and set(task.upstream_task_ids) <= skipped


def leaves_of(dag: Any) -> tuple[str, ...]:
    """The tasks that decide a run's result. Teardowns are left out unless they ask not to be."""

    def counts(task: Any) -> bool:
        return bool(not task.is_teardown or task.on_failure_fail_dagrun)

    leaves = [t for t in dag.tasks if counts(t) and not any(map(counts, t.downstream_list))]
    return tuple(sorted(task.task_id for task in leaves or dag.leaves))


class GraphBuilder:
    """`node_of` gives a task's node, before its dependencies and mapping are added."""

    def __init__(self, dag: Any, node_of: Callable[[Any], Node]) -> None:
        self._dag = dag
        self._node_of = node_of
        self._skips = {task.task_id: skippable_by(task) for task in dag.tasks}
        self._skipped_by: dict[str, list[Any]] = defaultdict(list)
        for name, targets in self._skips.items():
            for target in targets:
                self._skipped_by[target].append(dag.task_dict[name])
        self._has_setups = any(task.is_setup for task in dag.tasks)

    def root(self) -> Scope:
        members: dict[str, list[Any]] = defaultdict(list)
        for task in self._dag.tasks:
            members[_root_node_of(task)].append(task)
        nodes, edges = [], []
        for tasks in members.values():
            node, into = self._group(tasks) if group_of(tasks[0]) else self._ungrouped(tasks[0])
            nodes.append(node)
            edges += into
        self._refuse_cycle_through_group(edges)
        return Scope(tuple(nodes), tuple(dict.fromkeys(edges)))

    def _ungrouped(self, task: Any) -> tuple[Node, list[Edge]]:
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
        body = _map(task, scope, task.max_active_tis_per_dagrun)
        run_if = node.run_if if node.run_if == "all_success" else _requiring_inputs(node.join, task)
        policy = Policy(depends_on_past=node.policy.depends_on_past)
        return Node(node.id, body, run_if, policy, where=node.where), edges

    def _group(self, tasks: list[Any]) -> tuple[Node, list[Edge]]:
        group = group_of(tasks[0])
        if len(list(tasks[0].iter_mapped_task_groups())) > 1:
            raise Unsupported(
                tasks[0], "A mapped group is inside another. Expand one over all pairs."
            )
        for task in tasks:
            if task.depends_on_past:
                raise Unsupported(task, "Move depends_on_past to a task before its mapped group.")
        nodes, edges = zip(*map(self._node, tasks), strict=True)
        inside, own = [edge for each in edges for edge in each], {node.id for node in nodes}
        into = [
            Edge(e.source, group.group_id, parts=e.parts) for e in inside if e.source not in own
        ]
        limits = [task.max_active_tis_per_dagrun for task in tasks]
        body = _map(group, Scope(nodes, tuple(inside)), min(filter(None, limits), default=None))
        join = _requiring_inputs(trigger_rules.AFTER_ALL, group)
        return Node(group.group_id, body, join, where=nodes[0].where), into

    def _node(self, task: Any) -> tuple[Node, list[Edge]]:
        """The task's node, and the edges that lead to it."""
        node, rule = self._node_of(task), _rule(task)
        also_after: list[Any] = []
        run_if: str | Join = rule
        if rule == "all_done_setup_success":
            setups = [each for each in _sorted(task.upstream_list) if each.is_setup]
            run_if = trigger_rules.teardown([_name_seen_from(each, task) for each in setups])
            within = {t for each in setups for t in each.get_flat_relative_ids(upstream=False)}
            earlier = _sorted(task.get_flat_relatives(upstream=True))
            also_after = [each for each in earlier if task.is_teardown and each.task_id in within]
        elif self._has_setups and rule != "always" and not task.is_teardown:
            setups = _sorted(task.get_upstreams_only_setups())
            also_after = [each for each in setups if each.task_id not in task.upstream_task_ids]
            parents = {_root_node_of(each) for each in task.upstream_list} - {_root_node_of(task)}
            if rule != "all_success" and any(_root_node_of(each) in parents for each in also_after):
                raise Unsupported(
                    task, "Its setup is in a mapped group. Add a teardown to that group."
                )
            if also_after:
                run_if = trigger_rules.requiring(
                    joins.RULES[rule], (_name_seen_from(t, task) for t in also_after)
                )
        node = replace(node, run_if=run_if)
        may_run_early = joins.may_run_early(joins.RULES.get(rule, node.join))
        if isinstance(node.body, Task) and not may_run_early:
            node = replace(node, body=replace(node.body, inputs=dict(_pulled_results(task))))
        sources = (*_sorted(task.upstream_list), *self._skipped_by[task.task_id], *also_after)
        return node, [self._edge(each, task) for each in {t.task_id: t for t in sources}.values()]

    def _edge(self, source: Any, target: Any) -> Edge:
        name = _name_seen_from(source, target)
        chooses = target.task_id in self._skips[source.task_id]
        parts = () if name == source.task_id else (source.task_id,)
        if chooses and (parts or source.is_mapped):
            raise Unsupported(
                source,
                f"It is mapped, so its instances could disagree on whether {target.task_id!r} "
                "runs. Put the two in one mapped @task_group, or decide in an unmapped task.",
            )
        outcomes = (target.task_id,) if chooses else None
        is_parent = source.task_id in target.upstream_task_ids
        return Edge(name, name_of(target), outcomes, parts, is_parent)

    def _refuse_cycle_through_group(self, edges: list[Edge]) -> None:
        before = defaultdict(list)
        for edge in edges:
            before[edge.target].append(edge.source)
        if cycle := find_cycle(before):
            grouped = filter(group_of, self._dag.tasks)
            raise Unsupported(
                next(task for task in grouped if _root_node_of(task) in cycle),
                f"A path leaves its mapped group and comes back in: {' >> '.join(cycle)}. "
                "Split the group in two there.",
            )


def _map(mapped: Any, scope: Scope, concurrency: int | None) -> Map:
    over = tuple(map(_indexes, lists_of(mapped)))
    return Map(over, scope, "product", concurrency, "skipped", is_airflow_map=True)


def _indexes(items: Any) -> Binding:
    """Airflow picks each instance's item by its index, so Headrace needs only the count."""
    if not isinstance(items, XComArg):
        return Literal(list(range(len(items))))
    how, source = internals.parts_of(items)
    if how != "task":
        return Indexes(tuple(map(_indexes, source)), how)
    if group_of(source):
        raise Unsupported(
            source,
            "It is in a mapped group, and another task is expanded over it. Collect its "
            "results in an unmapped task, and expand over that.",
        )
    return Indexes((Output(source.task_id),))


def _requiring_inputs(join: Join, mapped: Any) -> Join:
    sources = _sorted(set(mapped.iter_mapped_dependencies()))
    whole = [each for each in sources if not each.is_mapped]
    rest = [each.task_id for each in sources if each.is_mapped]
    return trigger_rules.requiring(join, (each.task_id for each in whole), rest)


def _pulled_results(task: Any) -> Iterator[tuple[str, Binding]]:
    """The results that it is sure to pull, which are sent with the task to save a query."""
    holders = (
        [internals.fields_of(task), internals.expansion_of(task)] if task.is_mapped else [task]
    )
    if group := group_of(task):
        holders.append(internals.expansion_of(group))
    for source, key in XComArg.iter_xcom_references(holders):
        is_in_scope = not group_of(source) or group_of(source) is group
        if key == RETURN_KEY and is_in_scope and source.dag is task.dag:
            yield source.task_id, Output(source.task_id)
