"""One page of a long list."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

Item = TypeVar("Item")


@dataclass
class Page(Generic[Item]):
    """A number past the end stands for the last page, as lists shrink while they are open."""

    number: int
    size: int
    total: int
    items: Sequence[Item] = ()

    def __post_init__(self) -> None:
        self.pages = max(1, -(-self.total // self.size))
        self.number = min(max(1, self.number), self.pages)
        self.offset = (self.number - 1) * self.size
        self.first, self.last = self.offset + 1, min(self.offset + self.size, self.total)


def page_of(items: Sequence[Item], number: int, size: int) -> Page[Item]:
    page = Page[Item](number, size, len(items))
    page.items = items[page.offset : page.last]
    return page
