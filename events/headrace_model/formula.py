"""The one formula tree, shared by joins and triggers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import combinations, product
from typing import Generic, Literal, TypeVar

from msgspec import Struct

Leaf = TypeVar("Leaf")
Other = TypeVar("Other")


class Formula(Struct, Generic[Leaf], frozen=True, omit_defaults=True):
    """A leaf, or an operator over terms. `all` of nothing is true, and `any` of nothing false."""

    op: Literal["leaf", "all", "any", "not"]
    terms: tuple[Formula[Leaf], ...] = ()
    leaf: Leaf | None = None

    def __and__(self, other: Formula[Leaf]) -> Formula[Leaf]:
        return Formula("all", self._operands("all") + other._operands("all"))

    def __or__(self, other: Formula[Leaf]) -> Formula[Leaf]:
        return Formula("any", self._operands("any") + other._operands("any"))

    def __invert__(self) -> Formula[Leaf]:
        return Formula("not", (self,))

    def _operands(self, op: str) -> tuple[Formula[Leaf], ...]:
        return self.terms if self.op == op else (self,)

    def leaves(self) -> Iterator[Leaf]:
        if self.leaf is not None:
            yield self.leaf
        for term in self.terms:
            yield from term.leaves()

    def has_alternatives(self) -> bool:
        return self.op == "any" or any(term.has_alternatives() for term in self.terms)

    def joined_pairs(self) -> Iterator[tuple[Leaf, Leaf]]:
        """Each two leaves that are on different sides of an `&`."""
        if self.op == "all":
            for left, right in combinations(self.terms, 2):
                yield from product(left.leaves(), right.leaves())
        for term in self.terms:
            yield from term.joined_pairs()

    def map(self, convert: Callable[[Leaf], Other]) -> Formula[Other]:
        leaf = None if self.leaf is None else convert(self.leaf)
        return Formula(self.op, tuple(term.map(convert) for term in self.terms), leaf)

    def holds(self, test: Callable[[Leaf], bool | None]) -> bool | None:
        """The truth of the formula, or None while it depends on leaves that test as None."""
        if self.leaf is not None:
            return test(self.leaf)
        truths = [term.holds(test) for term in self.terms]
        if self.op == "not":
            return None if truths[0] is None else not truths[0]
        decisive = self.op == "any"
        if decisive in truths:
            return decisive
        return None if None in truths else not decisive

    def describe(self, name: Callable[[Leaf], str]) -> str:
        if self.leaf is not None:
            return name(self.leaf)
        terms = [
            f"({term.describe(name)})" if len(term.terms) > 1 else term.describe(name)
            for term in self.terms
        ]
        if self.op == "not":
            return f"~{terms[0]}"
        return (" & " if self.op == "all" else " | ").join(terms)


def only(leaf: Leaf) -> Formula[Leaf]:
    return Formula("leaf", leaf=leaf)
