"""The one validator: what can never work is an error, and what rarely does is a warning."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from headrace_model import limits
from headrace_model.bindings import Output, Param, Template, walk
from headrace_model.errors import DefinitionError, suggest
from headrace_model.graph import Graph, NodeInfo, inputs_of
from headrace_model.rule_validation import rule_problems
from headrace_model.run_keys import RunKeys, waits_by_run_key
from headrace_model.spec import Loop, Map, Node, Workflow
from headrace_model.triggers import RunEnd, Topic, Trigger


def validate(workflow: Workflow) -> list[DefinitionError]:
    """Raise the first error, or return the warnings."""
    tasks = sum(node.shown_as is None for node in workflow.root.all_nodes())
    if tasks > limits.WORKFLOW_TASKS:
        raise too_many_tasks(workflow.name, workflow.where)
    graph = Graph(workflow)
    for info in graph.nodes.values():
        _check_references(graph, info)
    _refuse_cycles(graph)
    _check_trigger(workflow)
    if error := missing_run_keys(workflow):
        raise error
    if not tasks:
        message = f"The workflow {workflow.name!r} has no tasks, so its runs do nothing."
        return [DefinitionError(message, workflow.where)]
    return [
        *_joins_that_usually_skip(graph),
        *_stops_after_allowed_failures(graph),
        *_waits_that_start_too_late(workflow),
    ]


def too_many_tasks(workflow: str, where: str | None) -> DefinitionError:
    return DefinitionError(
        f"The workflow {workflow!r} is past the limit of {limits.WORKFLOW_TASKS:,} tasks. "
        "Use .map for work that repeats, or split it into several workflows.",
        where,
    )


def find_cycle(before: Mapping[str, Sequence[str]]) -> list[str] | None:
    """A path that ends where it began, given what comes before each name."""
    try:
        TopologicalSorter(before).prepare()
    except CycleError as error:
        return list(error.args[1])
    return None


def _refuse_cycles(graph: Graph) -> None:
    if cycle := find_cycle({node: list(info.upstream) for node, info in graph.nodes.items()}):
        raise DefinitionError(
            f"The tasks form a cycle: {' >> '.join(cycle)}. "
            "Remove one of those edges; to run tasks again, use .repeat(until=...).",
            graph.nodes[cycle[-2]].node.where,
        )


def _check_trigger(workflow: Workflow) -> None:
    for source, count in Counter(map(str, workflow.trigger.sources)).items():
        if count > 1:
            raise DefinitionError(
                f"The trigger {source} is given twice with different options. Keep one.",
                workflow.where,
            )
    if problem := next(rule_problems(workflow), None):
        raise DefinitionError(problem, workflow.where)


def missing_run_keys(
    workflow: Workflow, trigger_of: Callable[[str], Trigger | None] = lambda _: None
) -> DefinitionError | None:
    """With no trigger at all, whoever starts a run can give it a key."""
    trigger = workflow.trigger
    if not trigger.on or RunKeys(trigger_of, if_unknown=True).are_given_by(trigger):
        return None
    fix = f"the runs of {workflow.name!r} have none. Give the trigger in `on` a .key_by(...)"
    if any(isinstance(leaf, RunEnd) for leaf in trigger.leaves):
        fix += ", or follow only workflows that have one"
    if trigger.cancel_on:
        return DefinitionError(f"cancel_on finds a run by its key, but {fix}.", workflow.where)
    if waits := waits_by_run_key(workflow.root):
        return DefinitionError(
            f"{waits[0].name!r} waits for an event with the run's key, but {fix}, "
            "or give the wait a key with key=...",
            waits[0].where,
        )
    return None


def _check_references(graph: Graph, info: NodeInfo) -> None:
    node = info.node
    if node.policy.depends_on_past and info.depth:
        raise DefinitionError(
            f"{node.name!r} cannot depend on its past from inside a mapped or repeated group. "
            "Give that option to the group instead.",
            node.where,
        )
    params = [parameter.name for parameter in graph.workflow.params]
    for binding in walk(*inputs_of(node)):
        if isinstance(binding, Param) and binding.name not in params:
            raise DefinitionError(
                f"{node.name!r} reads the parameter {binding.name!r}, which the workflow does "
                f"not have. {suggest(binding.name, params)}",
                node.where,
            )
        if isinstance(binding, Output) and binding.key:
            _require_own_values(graph, node, binding)
        if not isinstance(binding, Template):
            continue
        for written, read in binding.tasks.items():
            if written.endswith(".values"):
                _require_own_values(graph, node, read)
            if not _is_upstream(graph, info, read.node):
                raise DefinitionError(
                    f"{node.name!r} reads the task {read.node!r}, which is not upstream of it. "
                    f"Add the edge: {read.node} >> {node.name}.",
                    node.where,
                )


def _require_own_values(graph: Graph, reader: Node, read: Output) -> None:
    if isinstance(graph.nodes[read.node].node.body, Map | Loop):
        raise DefinitionError(
            f"{reader.name!r} reads a named value of {read.node!r}, but each of its instances has "
            "its own. Return the value instead, or have a @group return task(...).value(key).",
            reader.where,
        )


def _is_upstream(graph: Graph, info: NodeInfo, source: str) -> bool:
    # Most reads are of a direct parent, and then a long chain is not walked for each.
    direct = info.upstream.get(source)
    return bool(direct and direct.is_parent) or source in graph.ancestors(info.node.id)


def _waits_that_start_too_late(workflow: Workflow) -> Iterator[DefinitionError]:
    trigger = workflow.trigger
    if any(isinstance(leaf, Topic) and leaf.start == "earliest" for leaf in trigger.leaves):
        for leaf in trigger.listens_to:
            if isinstance(leaf, Topic) and leaf.start == "latest":
                yield DefinitionError(
                    f"{workflow.name!r} runs for records from before its deploy, but reads {leaf} "
                    "only from then on, so those runs miss their events. Give that topic "
                    "start='earliest' too.",
                    workflow.where,
                )


def _joins_that_usually_skip(graph: Graph) -> Iterator[DefinitionError]:
    """Find all_success nodes that follow two different arms of one branch."""
    arms: dict[str, dict[str, frozenset[str]]] = {}  # node -> branch -> choices that reach it
    order = TopologicalSorter({node: info.upstream for node, info in graph.nodes.items()})
    for node in order.static_order():
        info = graph.nodes[node]
        arms[node] = {}
        if info.node.run_if != "all_success":
            continue
        for dep in info.upstream.values():
            through = dict(arms[dep.source]) if dep.is_parent else {}
            if dep.outcomes is not None:
                through[dep.source] = frozenset(dep.outcomes)
            for branch, choices in through.items():
                arms[node][branch] = arms[node].get(branch, choices) & choices
        for branch in [branch for branch, choices in arms[node].items() if not choices]:
            del arms[node][branch]
            yield DefinitionError(
                f"{info.node.name!r} joins different arms of the branch {branch!r} with "
                "run_if='all_success', so it is skipped whenever one of them is. "
                "You probably want run_if='none_failed_min_one_success'.",
                info.node.where,
            )


def _stops_after_allowed_failures(graph: Graph) -> Iterator[DefinitionError]:
    for info in graph.nodes.values():
        if not info.node.policy.allow_failure:
            continue
        for dep in info.downstream:
            child = graph.nodes[dep.target].node
            if dep.is_parent and child.run_if == "all_success":
                yield DefinitionError(
                    f"If {info.node.name!r} fails, as it is allowed to, {child.name!r} does not "
                    "run and yet the run succeeds. To run it anyway, give it run_if='all_done'.",
                    child.where,
                )
