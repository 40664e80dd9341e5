"""When things began, remembered until they end."""

from collections import OrderedDict
from typing import Generic, TypeVar

from headrace_model import limits

Value = TypeVar("Value")

_MOST = limits.MAP_ITEMS + 10_000


class StartTimes(Generic[Value]):
    """The oldest are forgotten, since the end may be seen by another copy of the service."""

    def __init__(self, most: int = _MOST) -> None:
        self._most = most
        self._values = OrderedDict[int, Value]()  # by hash, so that no message is kept alive

    def note(self, key: tuple[object, ...], value: Value) -> None:
        self._values[hash(key)] = value
        if len(self._values) > self._most:
            self._values.popitem(last=False)

    def take(self, key: tuple[object, ...]) -> Value | None:
        return self._values.pop(hash(key), None)
