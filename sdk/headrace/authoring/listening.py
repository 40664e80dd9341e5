"""Checks the triggers that `wait_for_event` and `cancel_on` take."""

from datetime import timedelta

from msgspec.structs import replace

from headrace.authoring.triggers import as_trigger
from headrace_model.errors import DefinitionError
from headrace_model.formula import Formula
from headrace_model.spec import EventWait, Scope
from headrace_model.triggers import Source, Trigger, WithRules, rules_of


def listened_leaves(what: str, trigger: object) -> tuple[Source, ...]:
    """Without `.params`, so that one trigger can both start runs and be waited for."""
    formula = as_trigger(trigger).formula
    if not _has_only_alternatives(formula):
        raise DefinitionError(
            f"{what} takes one event, so join its triggers with | and not with &. "
            "To wait for several events, call wait_for_event for each."
        )
    leaves: list[Source] = []
    for leaf in formula.leaves():
        if not isinstance(leaf, WithRules):
            raise DefinitionError(
                f"{what} takes a Topic, Webhook, Asset or Source, and not {leaf}. To wait for a "
                "time, a file or a run, use sleep, wait_for_file or wait_for_run."
            )
        rules = rules_of(leaf)
        if several := rules.batching or rules.roll_up:
            raise DefinitionError(f"{what} takes one event. Leave .{several} out of it.")
        if not rules.key:
            raise DefinitionError(
                f"{what} finds a run's event by its key, and {leaf} has none. "
                'Say where it is, as in .key_by("data.order").'
            )
        leaves.append(replace(leaf, rules=replace(rules, params=())))
    return tuple(dict.fromkeys(leaves))


def with_waits(trigger: Trigger, root: Scope) -> Trigger:
    """The trigger service reads what the graph's tasks wait for."""
    waits = [node.body for node in root.all_nodes() if isinstance(node.body, EventWait)]
    return replace(
        trigger,
        awaits=tuple(dict.fromkeys(leaf for wait in waits for leaf in wait.sources)),
        lookback=max((wait.lookback for wait in waits), default=timedelta(0)),
    )


def _has_only_alternatives(formula: Formula[Source]) -> bool:
    return formula.op != "all" and all(map(_has_only_alternatives, formula.terms))
