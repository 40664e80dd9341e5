"""Finds a DAG's joins by equal keys where only one side's keys are stored as periods."""

from collections.abc import Iterable, Iterator

from headrace_model.errors import DefinitionError
from headrace_model.spec import Workflow
from headrace_model.triggers import rules_of


def unmatched_joins(workflows: Iterable[Workflow]) -> Iterator[DefinitionError]:
    for spec in (each for each in workflows if each.keeps_own_dates):
        trigger = spec.trigger
        for pair in trigger.on.joined_pairs() if trigger.on else ():
            plain, with_periods = sorted(pair, key=lambda it: bool(trigger.leaf_calendar(it)))
            calendar = trigger.leaf_calendar(with_periods)
            if calendar and rules_of(plain).where and not trigger.leaf_calendar(plain):
                yield DefinitionError(
                    f"The keys of {with_periods} are stored as {calendar}, and may never equal "
                    f"those of {plain}. Give both the mapper for the start of the {calendar.kind}.",
                    spec.where,
                )
