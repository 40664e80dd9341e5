"""Questions about a trigger formula whose leaves are names."""

from collections.abc import Callable, Iterator

from headrace_model.formula import Formula


def joined_leaves(formula: Formula[str]) -> set[str]:
    """Those under an `&`. An event of any other starts a run by itself."""
    if formula.op == "all":
        return set(formula.leaves())
    return {leaf for term in formula.terms for leaf in joined_leaves(term)}


def satisfying(formula: Formula[str], present: set[str], new: set[str]) -> list[str]:
    """The sources that make the formula true, or none. `|` prefers those with new events."""
    if formula.leaf is not None:
        return [formula.leaf] if formula.leaf in present else []
    terms = [satisfying(term, present, new) for term in formula.terms]
    if formula.op == "all":
        terms = terms if all(terms) else []
    else:
        terms = [term for term in terms if not new.isdisjoint(term)] or terms
    return list(dict.fromkeys(source for term in terms for source in term))


def missing(formula: Formula[str], has: Callable[[str], bool]) -> Iterator[str]:
    if not formula.holds(has):
        if formula.leaf is not None:
            yield formula.leaf
        for term in formula.terms:
            yield from missing(term, has)
