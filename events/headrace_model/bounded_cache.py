"""A cache that drops its oldest entries to stay within a capacity."""

from collections.abc import Callable, Mapping
from itertools import repeat
from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class BoundedCache(dict[Key, Value]):
    """Read it as a dict, at a dict's speed, but add and remove only with the methods below.

    The newest entry always stays, even if it alone weighs more than the capacity.
    """

    __slots__ = ("_capacity", "_extra_total", "_extra_weights")

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        # Only weight above 1 is counted, so that threads can share a cache whose entries have none.
        self._extra_weights: dict[Key, int] = {}
        self._extra_total = 0

    def put(self, key: Key, value: Value, weight: int = 1) -> None:
        if key in self:
            self.take(key)
        self[key] = value
        if weight != 1:
            self._extra_weights[key] = weight - 1
            self._extra_total += weight - 1
        if len(self) + self._extra_total > self._capacity:
            self._trim()

    def put_all(self, entries: Mapping[Key, Value], weight_of_each: int) -> None:
        """Quicker than a `put` for each. An entry that is replaced keeps its age."""
        replaced = sum(map(self._extra_weights.get, entries, repeat(0)))
        self._extra_total += len(entries) * (weight_of_each - 1) - replaced
        self._extra_weights.update(zip(entries, repeat(weight_of_each - 1)))
        self.update(entries)
        self._trim()

    def _trim(self) -> None:
        """Drop a quarter of the entries at a time, so that most puts have nothing to drop."""
        while len(self) + self._extra_total > self._capacity and len(self) > 1:
            # Copied in one call, as another thread's put would break an open iterator.
            oldest = list(self)[: len(self) // 4 or 1]
            list(map(self.pop, oldest, repeat(None)))
            if self._extra_weights:
                self._extra_total -= sum(map(self._extra_weights.pop, oldest, repeat(0)))

    def take(self, key: Key) -> Value | None:
        self._extra_total -= self._extra_weights.pop(key, 0)
        return self.pop(key, None)

    def get_or_make(
        self, key: Key, make: Callable[[], Value], weigh: Callable[[Value], int]
    ) -> Value:
        """Unlike a plain read, this makes the entry the newest."""
        if key not in self:
            self.put(key, value := make(), weigh(value))
        return self.renew(key)

    def renew(self, key: Key) -> Value:
        self[key] = value = self.pop(key)
        return value
