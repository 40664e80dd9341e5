"""Checks across a project's workflows: names, references to each other, pools and cycles."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec import UNSET, Struct
from msgspec.structs import replace

from headrace_model.assets import Declaration, merge
from headrace_model.bindings import Literal
from headrace_model.errors import BadValue, DefinitionError, suggest
from headrace_model.params import resolve_params
from headrace_model.period_validation import period_problems
from headrace_model.policy import Rate
from headrace_model.spec import ChildRun, Node, PartnerRun, Scope, Workflow, file_of
from headrace_model.triggers import Asset, RunEnd, Trigger
from headrace_model.validation import find_cycle, missing_run_keys


class Relations(Struct, frozen=True, omit_defaults=True):
    """How a workflow starts, and is started by, others. Assets are written `[name]`."""

    started_by: tuple[str, ...] = ()
    starts: tuple[str, ...] = ()
    waits_for: tuple[str, ...] = ()  # whole runs only: waits on single tasks may interleave
    allow_cycle: bool = False

    @property
    def followed_assets(self) -> set[str]:
        return {each[1:-1] for each in self.started_by if each.startswith("[")}

    @property
    def updated_assets(self) -> set[str]:
        return {each[1:-1] for each in self.starts if each.startswith("[")}


def relations_of(workflow: Workflow) -> Relations:
    started_by = [
        f"[{source.name}]" if isinstance(source, Asset) else source.workflow
        for source in workflow.trigger.leaves
        if isinstance(source, Asset | RunEnd)
    ]
    starts: set[str] = set()
    waits_for: set[str] = set()
    for node in workflow.root.all_nodes():
        starts.update(f"[{asset}]" for asset in node.policy.outlets)
        match node.body:
            case ChildRun(child, wait=True) | PartnerRun(child, task=None):
                waits_for.add(child)
        if isinstance(node.body, ChildRun):
            starts.add(node.body.workflow)
    allow_cycle = workflow.trigger.allow_cycle
    return Relations(
        tuple(started_by), tuple(sorted(starts)), tuple(sorted(waits_for)), allow_cycle
    )


def with_declarations(
    trigger: Trigger, relations: Relations, declared: Mapping[str, Declaration]
) -> Trigger:
    """A declaration holds wherever the asset is named."""
    named = relations.followed_assets | relations.updated_assets
    named |= {each.name for each in trigger.assets}
    return replace(
        trigger, assets=tuple(declared[name] for name in sorted(named & declared.keys()))
    )


def share_declarations(
    workflows: Sequence[Workflow], declarations: Sequence[tuple[Declaration, str | None]]
) -> list[Workflow]:
    """Gives each of a project's workflows the declarations of the assets that it names.

    The first workflow of its file, or else of the project, carries one that none names.
    """
    if not (declared := merge(declarations)) or not workflows:
        return list(workflows)
    triggers = [with_declarations(it.trigger, relations_of(it), declared) for it in workflows]
    named = {each.name for trigger in triggers for each in trigger.assets}
    files = [file_of(each.where) for each in workflows]
    for name, where in {each.name: where for each, where in declarations}.items():
        if name not in named:
            place = files.index(file_of(where)) if file_of(where) in files else 0
            others = (*triggers[place].other_assets, declared[name])
            triggers[place] = replace(triggers[place], other_assets=others)
    return [replace(each, trigger=it) for each, it in zip(workflows, triggers, strict=True)]


def endless_cycle(workflows: Mapping[str, Relations]) -> str | None:
    if cycle := find_cycle({name: relations.waits_for for name, relations in workflows.items()}):
        return (
            f"These workflows would wait for each other for ever: {' -> '.join(cycle[::-1])}. "
            "Make one of them not wait, as in run_workflow(..., wait=False)."
        )
    causes: dict[str, list[str]] = defaultdict(list)
    for name, relations in workflows.items():
        if not relations.allow_cycle:
            causes[name] += relations.started_by
            for effect in relations.starts:
                causes[effect].append(name)
    if cycle := find_cycle(causes):
        return (
            f"These would start each other without end: {' -> '.join(cycle)}. Break the cycle, "
            "or if it is meant, give one of its workflows allow_cycle=True."
        )
    return None


def check_together(
    workflows: Sequence[Workflow],
) -> tuple[list[DefinitionError], list[DefinitionError]]:
    """The errors and the warnings of one project's workflows."""
    errors, warnings = [], []
    by_name: dict[str, Workflow] = {}
    for workflow in workflows:
        if (first := by_name.setdefault(workflow.name, workflow)) is not workflow:
            message = (
                f"Two workflows are named {workflow.name!r} (the first is at {first.where}). "
                "Give one of them another name."
            )
            errors.append(DefinitionError(message, workflow.where))
    triggers = {name: each.trigger for name, each in by_name.items()}
    for workflow in workflows:
        if error := missing_run_keys(workflow, triggers.get):
            errors.append(error)
        for name, where in _references(workflow):
            if name not in by_name:
                message = f"No workflow {name!r} is in this project, so another must deploy it."
                warnings.append(DefinitionError(f"{message} {suggest(name, by_name)}", where))
        for node in workflow.root.all_nodes():
            if problem := _mismatch(node, by_name):
                errors.append(DefinitionError(problem, node.where))
        if problem := next(period_problems(workflow), None):
            errors.append(DefinitionError(problem, workflow.where))
    errors += _conflicting_pools(workflows)
    if cycle := endless_cycle({name: relations_of(each) for name, each in by_name.items()}):
        errors.append(DefinitionError(cycle))
    elif not errors and (tasks := find_cycle(_waits_between_tasks(by_name))):
        chain = " -> ".join(tasks[::-1])
        errors.append(DefinitionError(f"These tasks would wait for each other for ever: {chain}."))
    return errors, warnings


def _describe_rate(rate: Rate | None) -> str:
    return f"the rate {rate}" if rate else "no rate"


def _conflicting_pools(workflows: Sequence[Workflow]) -> Iterator[DefinitionError]:
    """A task that named the pool with no rate would not be counted, so that conflicts too."""
    pools: dict[str, dict[tuple[Rate | None, bool], tuple[str, Node]]] = defaultdict(dict)
    for workflow in workflows:
        for node in workflow.root.all_nodes():
            for limit in node.policy.limits:
                pools[limit.name].setdefault((limit.rate, limit.per_key), (workflow.name, node))
    for pool, kinds in pools.items():
        if len(kinds) > 1:
            is_by_rate = len({rate for rate, _ in kinds}) > 1
            uses = " and ".join(
                f"{_describe_rate(rate) if is_by_rate else f'per_key={per_key}'} "
                f"for {node.name!r} of {name!r}"
                for (rate, per_key), (name, node) in kinds.items()
            )
            _, last = [*kinds.values()][-1]
            rule = "has one rate" if is_by_rate else "is per key for all its tasks or for none"
            yield DefinitionError(
                f"The pool {pool!r} has {uses}. A pool {rule}: "
                "define it once and share it, or give the pools different names.",
                last.where,
            )


def _waits_between_tasks(workflows: Mapping[str, Workflow]) -> dict[str, list[str]]:
    """What each top-level task waits for, across workflows. A run waits for all its tasks."""
    before: dict[str, list[str]] = defaultdict(list)
    for name, workflow in workflows.items():
        for edge in workflow.root.edges:
            before[f"{name}/{edge.target}"].append(f"{name}/{edge.source}")
        for top in workflow.root.nodes:
            before[name].append(f"{name}/{top.id}")
            for node in Scope((top,)).all_nodes():
                match node.body:
                    case ChildRun(other, wait=True) | PartnerRun(other, task=None):
                        before[f"{name}/{top.id}"].append(other)
                    case PartnerRun(other, task):
                        before[f"{name}/{top.id}"].append(f"{other}/{task}")
    return before


def _references(workflow: Workflow) -> Iterator[tuple[str, str | None]]:
    for source in workflow.trigger.sources:
        if isinstance(source, RunEnd):
            yield source.workflow, workflow.where
    for node in workflow.root.all_nodes():
        if isinstance(node.body, ChildRun | PartnerRun):
            yield node.body.workflow, node.where


def _mismatch(node: Node, workflows: Mapping[str, Workflow]) -> str | None:
    match node.body:
        case PartnerRun(name, str(task)) if name in workflows:
            tasks = [each.id for each in workflows[name].root.nodes]
            if task not in tasks:
                return f"The workflow {name!r} has no task {task!r}. {suggest(task, tasks)}"
        case ChildRun(name, params) if name in workflows:
            # What is known only at run time is checked then.
            known = {key: each.value for key, each in params.items() if isinstance(each, Literal)}
            declared = {each.name: each for each in workflows[name].params}
            unknown = dict.fromkeys(params.keys() - declared.keys(), UNSET)
            checkable = [p for key, p in declared.items() if key in known or key not in params]
            try:
                resolve_params(checkable, known | unknown)
            except BadValue as problem:
                return f"This run of {name!r} could not start. {problem}"
    return None
