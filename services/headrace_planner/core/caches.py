"""Things that are costly to derive from state, and harmless to forget."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

from headrace_model.graph import Graph
from headrace_model.limits import MIB

Value = TypeVar("Value")

_OVERHEAD = 50


class Recent(Generic[Value]):
    def __init__(self, capacity: int, weigh: Callable[[Value], int]) -> None:
        self._room = capacity
        self._weigh = weigh
        self._values: OrderedDict[str, tuple[Value, int]] = OrderedDict()

    def get(self, key: str, derive: Callable[[], Value]) -> Value:
        if key not in self._values:
            value = derive()
            self._values[key] = value, (weight := self._weigh(value))
            self._room -= weight
            while self._room < 0 and len(self._values) > 1:
                self.forget(next(iter(self._values)))
        self._values.move_to_end(key)
        return self._values[key][0]

    def forget(self, key: str) -> None:
        if key in self._values:
            self._room += self._values.pop(key)[1]


class Caches:
    def __init__(self) -> None:
        self.graphs = Recent[Graph](250_000, lambda graph: len(graph.nodes) + 20)
        self.items = Recent[list[list[bytes]]](
            128 * MIB, lambda lists: sum(len(item) + _OVERHEAD for each in lists for item in each)
        )
        self.parts = Recent[bytes](32 * MIB, lambda json: len(json) + 10 * _OVERHEAD)
