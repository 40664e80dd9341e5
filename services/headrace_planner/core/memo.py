"""Things that are costly to derive from state, and harmless to forget."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

from headrace_model.graph import Graph

Value = TypeVar("Value")


class Recent(Generic[Value]):
    def __init__(self, size: int) -> None:
        self._size = size
        self._values: OrderedDict[str, Value] = OrderedDict()

    def get(self, key: str, derive: Callable[[], Value]) -> Value:
        if key not in self._values:
            self._values[key] = derive()
            if len(self._values) > self._size:
                self._values.popitem(last=False)
        self._values.move_to_end(key)
        return self._values[key]

    def forget(self, key: str) -> None:
        self._values.pop(key, None)


class Memo:
    def __init__(self) -> None:
        self.graphs = Recent[Graph](512)
        self.items = Recent[list[list[bytes]]](64)
