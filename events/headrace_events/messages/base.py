"""The base class of every message on the bus."""

from operator import attrgetter
from typing import Any, ClassVar

from msgspec import Struct

from headrace_events.topics import Topic

MESSAGE_TYPES: dict[str, type["Message"]] = {}


class Message(Struct, frozen=True):
    topic: ClassVar[Topic]
    # Fields that hold JSON text. Where the whole message is JSON, they hold the data itself.
    json_fields: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        MESSAGE_TYPES[cls.__name__] = cls

    @property
    def record_key(self) -> str:
        """Messages with one key go to one partition, in order."""
        raise NotImplementedError


def keyed_by(field: str) -> Any:
    """A message's `record_key`, where that is one of its fields."""
    return property(attrgetter(field))
