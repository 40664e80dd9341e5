"""What the bus carries and stores, as plain data."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

# Under a broker's default limit of 1 MiB, with room for key, headers and framing.
MAX_RECORD_BYTES = 1_000_000

Headers = Sequence[tuple[str, bytes]]


class Partition(NamedTuple):
    topic: str
    number: int


Positions = dict[Partition, int]


class Record(NamedTuple):
    partition: Partition
    key: bytes | None
    value: bytes | None
    headers: Headers = ()


class Delivery(NamedTuple):
    partition: Partition
    offset: int
    key: bytes | None
    value: bytes | None
    headers: Headers
    appended_at: float = 0


Offsets = dict[int, int]  # within one topic, by the number of the partition


class Extent(NamedTuple):
    """What a user's topic holds now."""

    id: str | None  # it differs if the topic is deleted and made again. Old brokers give none
    starts: Offsets
    ends: Offsets  # before any transaction that is still open


class StoredState(Protocol):
    """One partition's committed state."""

    def get(self, key: str) -> bytes | None: ...

    def scan(self, prefix: str, start: str = "") -> Iterable[tuple[str, bytes]]:
        """The entries from `start` on whose keys begin with `prefix`, in key order."""
