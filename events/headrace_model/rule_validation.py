"""Finds keys and parameters that do not fit the rest of a trigger formula, or its workflow."""

from collections.abc import Iterator
from itertools import combinations

from msgspec import UNSET

from headrace_model.errors import suggest
from headrace_model.formula import Formula
from headrace_model.spec import Workflow
from headrace_model.triggers import Batch, RunEnd, Source, WithRules, leaf_name, rules_of


def rule_problems(workflow: Workflow) -> Iterator[str]:
    if (formula := workflow.trigger.on) is None:
        return
    declared = [parameter.name for parameter in workflow.params]
    for leaf in formula.leaves():
        rules = rules_of(leaf)
        for name, expression in rules.params:
            if name not in declared:
                yield (
                    f".params gives {name!r}, but {workflow.name!r} has no such parameter. "
                    f"{suggest(name, declared)}"
                )
            if isinstance(rules.batching, Batch) and expression != rules.key:
                yield (
                    f"The events of one batch may differ in {expression}, so it cannot give the "
                    f"parameter {name!r}. Read it from context().events, or batch by it with "
                    f".key_by({expression!r})."
                )
    yield from _join_problems(formula)
    for parameter in workflow.params:
        if parameter.default is UNSET and (lacking := _not_giving(formula, parameter.name)):
            can_give = any(isinstance(leaf, WithRules) for leaf in lacking.leaves())
            yield (
                f"The parameter {parameter.name!r} needs a default, because a trigger starts "
                f"{workflow.name!r} and gives it no value: {lacking.describe(leaf_name)}."
            ) + (f" Or give it one with .params({parameter.name}=...)." if can_give else "")


def _join_problems(formula: Formula[Source]) -> Iterator[str]:
    if formula.op == "all":
        keyed = [leaf for leaf in formula.leaves() if rules_of(leaf).key]
        unkeyed = [leaf for leaf in formula.leaves() if not rules_of(leaf).key]
        if keyed and unkeyed:
            fix = "To collect a key's events for a time, use .batch(size, wait=...) instead."
            if isinstance(unkeyed[0], WithRules):
                fix = "Give both a .key_by, or neither."
            elif isinstance(unkeyed[0], RunEnd):
                fix = "Start from RunFinished alone, and use wait_for_event for the other."
            yield f"& joins equal keys, but {keyed[0]} has a key and {unkeyed[0]} has none. {fix}"
        for left, right in combinations(formula.terms, 2):
            for name in sorted(_given(left) & _given(right)):
                yield f"Both sides of & give the parameter {name!r}. Keep it on one."
    for term in formula.terms:
        yield from _join_problems(term)


def _given(formula: Formula[Source]) -> set[str]:
    return {name for leaf in formula.leaves() for name, _ in rules_of(leaf).params}


def _not_giving(formula: Formula[Source], name: str) -> Formula[Source] | None:
    """A part of the formula that can start a run with no value for the parameter."""
    if formula.leaf is not None:
        return None if name in _given(formula) else formula
    lacking = [_not_giving(term, name) for term in formula.terms]
    if formula.op == "all":
        return formula if all(lacking) else None
    return next(filter(None, lacking), None)
