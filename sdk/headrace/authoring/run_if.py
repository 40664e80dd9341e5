"""Formulas for `run_if`, such as `succeeded(a) & (failed(b) | skipped(c))`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NoReturn

from headrace.authoring.placeholders import Subgraph
from headrace_model.errors import DefinitionError
from headrace_model.formula import Formula, only
from headrace_model.joins import FAILURES, Ended, Ending, Join, formula_join

_WORDS = {Ending.SUCCESS: "succeeded", Ending.FAILED: "failed", Ending.SKIPPED: "skipped"}


@dataclass(frozen=True)
class Condition:
    formula: Formula[Ended]

    def __and__(self, other: Condition) -> Condition:
        return Condition(self.formula & _formula_of(other))

    def __or__(self, other: Condition) -> Condition:
        return Condition(self.formula | _formula_of(other))

    def __invert__(self) -> Condition:
        return Condition(~self.formula)

    def __bool__(self) -> NoReturn:
        raise DefinitionError("Combine conditions with &, | and ~, not with and, or and not.")

    def join(self) -> Join:
        text = self.formula.describe(lambda leaf: f"{_WORDS[leaf.endings[0]]}({leaf.source})")
        return formula_join(self.formula, text)


def _formula_of(other: object) -> Formula[Ended]:
    if not isinstance(other, Condition):
        raise DefinitionError("& and | join conditions: write succeeded(a) & succeeded(b).")
    return other.formula


def succeeded(task: Any) -> Condition:
    """Of a group: all of its last tasks succeeded."""
    return Condition(Formula("all", _ends(task, "succeeded", Ending.SUCCESS)))


def failed(task: Any) -> Condition:
    """It failed, timed out, or could not run for a failure before it. Of a group: any last task."""
    return Condition(Formula("any", _ends(task, "failed", *FAILURES)))


def skipped(task: Any) -> Condition:
    """Of a group: all of its last tasks were skipped."""
    return Condition(Formula("all", _ends(task, "skipped", Ending.SKIPPED)))


def _ends(task: object, word: str, *endings: Ending) -> tuple[Formula[Ended], ...]:
    if not isinstance(task, Subgraph):
        raise DefinitionError(
            f"{word}() takes a task that has been added to the graph: a = my_task(); {word}(a)."
        )
    if any(leaf.outcome for leaf in task._leaves):
        raise DefinitionError(
            f"{word}() cannot take one side of a condition. Write `test.true >> task`, or put an "
            "empty(...) on that side and name it here."
        )
    return tuple(only(Ended(endings, leaf.node)) for leaf in task._leaves)
