"""Which workflows' runs have keys, by their own trigger or from the runs that they follow."""

from collections.abc import Callable, Iterator

from headrace_model.formula import Formula
from headrace_model.spec import EventWait, Node, Scope
from headrace_model.triggers import RunEnd, Source, Trigger


class RunKeys:
    def __init__(self, trigger_of: Callable[[str], Trigger | None], *, if_unknown: bool) -> None:
        """`if_unknown` is for a followed workflow that is not known, or that no trigger starts."""
        self._trigger_of = trigger_of
        self._if_unknown = if_unknown
        self._known: dict[str, bool] = {}

    def are_given_by(self, trigger: Trigger) -> bool:
        terms = _alternatives(trigger.on) if trigger.on else ()
        return trigger.has_keys or any(map(self._follows_only_keys, terms))

    def are_taken_from(self, source: RunEnd, trigger: Trigger) -> bool:
        """`&` joins equal keys, so beside a side that has none, an event with one never runs."""
        terms = _alternatives(trigger.on) if trigger.on else ()
        joins = (term for term in terms if term.op == "all" and source in term.leaves())
        return all(map(self._follows_only_keys, joins))

    def _follows_only_keys(self, formula: Formula[Source]) -> bool:
        return all(isinstance(it, RunEnd) and self._are_in(it.workflow) for it in formula.leaves())

    def _are_in(self, workflow: str) -> bool:
        if workflow not in self._known:
            self._known[workflow] = False  # in case it follows itself
            trigger = self._trigger_of(workflow)
            has_keys = self.are_given_by(trigger) if trigger and trigger.on else self._if_unknown
            self._known[workflow] = has_keys
        return self._known[workflow]


def waits_by_run_key(root: Scope) -> list[Node]:
    return [it for it in root.all_nodes() if isinstance(it.body, EventWait) and it.body.key is None]


def _alternatives(formula: Formula[Source]) -> Iterator[Formula[Source]]:
    """The leaves and joins that each start a run alone."""
    if formula.op != "any":
        yield formula
        return
    for term in formula.terms:
        yield from _alternatives(term)
