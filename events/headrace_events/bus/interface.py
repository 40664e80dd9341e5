"""The bus: a partitioned log. Publish, read, own a partition, commit atomically.

Any method may raise Unreachable. After a write that did, the outcome is unknown.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from headrace_events.records import (
    Delivery,
    Extent,
    Offsets,
    Partition,
    Positions,
    Record,
    StoredState,
)
from headrace_events.topics import ALL, Topic
from headrace_model.errors import Unreachable


class Fenced(Unreachable):
    """Another process has taken this partition over."""


class InputNotCommitted(Unreachable):
    """See `Reader.read_early`."""

    def __init__(self) -> None:
        super().__init__("A commit failed, and this service had already read its records.")


class LogChanged(Unreachable):
    """What was read from a partition, or written to it, is no longer there."""

    def __init__(self, partition: Partition) -> None:
        super().__init__(
            f"Partition {partition.number} of the topic {partition.topic} has lost records, or "
            "has been replaced."
        )


class Reader(ABC):
    """Reads in order within each partition, and unless told otherwise, committed records only."""

    positions: Positions  # where the next `read` starts

    @abstractmethod
    async def read(self, seconds: float) -> list[Delivery]:
        """What has arrived, waiting up to `seconds` if nothing has. It is safe to cancel."""

    @abstractmethod
    async def report(self, positions: Positions, note: str = "") -> None:
        """Commit the consumer group's offsets, which show its lag. No reader starts from them."""

    def read_early(self, partitions: Collection[Partition], changelog: Partition) -> None:  # noqa: B027
        """Let the bus give these partitions' records before their commit, to save a commit.

        It is for a reader that acts only through the commits of its process's owner of `changelog`.
        If such a record is then not committed, that owner's commits and `read` raise.
        """

    def take_interrupted(self) -> Collection[Partition]:
        """The partitions whose logs may have changed unseen since this was last asked."""
        return ()

    def reached(self, ends: Positions) -> bool:
        return all(self.positions[partition] >= end for partition, end in ends.items())

    async def until(self, ends: Positions) -> AsyncIterator[list[Delivery]]:
        """Batches until `ends` is reached; the last may go beyond."""
        # Offsets that hold no record are passed without a wake-up, so look again soon.
        seconds = 0.001
        while not self.reached(ends):
            yield await self.read(seconds)
            seconds = min(seconds * 1.5, 0.1)


class Owner(NamedTuple):
    """Exclusive ownership of one partition of a service's state."""

    state: StoredState
    # Publishes the records and changes the state (None deletes), all or nothing.
    # After any failure, drop this owner and all that was read through it.
    commit: Callable[[Sequence[Record], Mapping[str, bytes | None]], Awaitable[None]]


class Usage(NamedTuple):
    """Of a bus that is a folder: its size with its caches, and that of its disk."""

    used_bytes: int
    free_bytes: int
    disk_bytes: int


class Membership(ABC):
    """One copy of a service, among any others that share its partitions."""

    @abstractmethod
    async def changed(self) -> frozenset[int]:
        """Wait until the partitions assigned to this copy change, and give their numbers."""


class UserTopic(ABC):
    """A topic that Headrace does not own. It may be missing, lose records or gain partitions."""

    @abstractmethod
    async def extent(self) -> Extent | None:
        """None if the topic does not exist. Looking does not create it."""

    @abstractmethod
    async def generation(self) -> object:
        """While this stays the same, an offset that has been read holds no other record."""

    @abstractmethod
    async def offsets_at(self, time: float) -> Offsets:
        """In each partition, the first record with this timestamp or a later one, or the end."""

    @abstractmethod
    async def fetch(self, start: Offsets, seconds: float) -> tuple[list[Delivery], Offsets]:
        """Some committed records from `start` on, and the offsets that follow them.

        It waits up to `seconds` for any. It never skips: an offset that the topic does not have
        gives nothing. Going on from the last call's offsets is the fastest.
        """

    @abstractmethod
    async def report(self, group: str, offsets: Offsets) -> None:
        """Commit a consumer group's offsets, only so that monitoring tools can show its lag."""

    @abstractmethod
    async def produce(self, records: Sequence[tuple[bytes | None, bytes | None]]) -> None:
        """Append keys and values. Raises NotFound if the topic is missing and may not be made."""


class Cut(NamedTuple):
    """The offsets of every partition at one moment."""

    time: datetime
    starts: Positions
    ends: Positions


# Is given some records, how much of the copying is done, and how much there is.
TakeRecords = Callable[[Sequence[Delivery], int, int], Awaitable[None]]


class Loader(ABC):
    """Fills empty topics, local ones included, with records that keep their offsets and times."""

    @abstractmethod
    async def existing(self, wanted: Collection[Topic]) -> dict[Topic, list[int]]:
        """The ends of the partitions of each of these topics that exists."""

    @abstractmethod
    async def create(self, wanted: Collection[Topic], partitions: int) -> None: ...

    @abstractmethod
    async def delete(self, unwanted: Collection[Topic]) -> None:
        """Those that exist."""

    @abstractmethod
    async def start_at(self, partition: Partition, offset: int) -> None:
        """Leave a partition that has no record yet as if it had been trimmed up to there."""

    @abstractmethod
    async def write(self, partition: Partition, records: Sequence[Delivery], end: int) -> None:
        """The other offsets before `end` stay empty. A changelog's records are changes of state."""


class Bus(ABC):
    address: str
    cache_root: Path  # where caches of this bus belong, unless a setting says otherwise

    @abstractmethod
    async def create(self, topics: Collection[Topic], partitions: int | None) -> None:
        """Create those of the topics that are missing, unless one that exists is unsafe."""

    @abstractmethod
    async def layout(self, topics: Collection[Topic] = ALL) -> dict[str, int]:
        """The number of partitions of each of these topics that exists."""

    @abstractmethod
    async def identity(self) -> object:
        """It changes if the storage behind this address is replaced or removed."""

    @abstractmethod
    async def publish(self, records: Sequence[Record]) -> list[int]:
        """Append durably and in order, though not atomically. Gives the offsets."""

    async def publish_in_stages(self, first: Sequence[Record], last: Record) -> int:
        """`last` is stored only if all of `first` is. Gives its offset."""
        if first:
            await self.publish(first)
        return (await self.publish([last]))[0]

    @abstractmethod
    async def ends(self, partitions: Collection[Partition]) -> Positions:
        """Offsets past all that is written, transactions still open included."""

    @abstractmethod
    async def starts(self, partitions: Collection[Partition]) -> Positions:
        """The offsets before which all has been trimmed."""

    @abstractmethod
    async def stored(self, partition: Partition, start: int, end: int) -> list[Delivery]:
        """The records at these offsets, committed or not. None if `start` is not in the log."""

    async def reported(
        self, group: str, partitions: Collection[Partition]
    ) -> dict[Partition, tuple[int, str]]:
        """The offsets and notes that the group's readers last reported."""
        return {}

    async def check_storage(self, *, quickly: bool) -> bool:
        """Raises if it is damaged. Gives False if it could not all be checked `quickly`."""
        return True

    @abstractmethod
    async def trim(self, before: Positions) -> None:
        """Delete consumed records. A reader that starts earlier skips ahead."""

    async def shrink(self, most_to_rewrite: int) -> int:
        """Give the room of what was deleted back to the file system, unless brokers do that.

        Gives the bytes that it could only keep for reuse, as freeing them would stop writers for
        longer than it takes to write `most_to_rewrite` bytes, or needs more room than there is.
        """
        return 0

    async def reserve_room(self, *, is_pruning: bool) -> None:  # noqa: B027
        """Set some of the disk aside, or for a prune that would not fit, give that up."""

    async def usage(self) -> Usage | None:
        return None

    async def local_topics(self) -> dict[str, Partition]:
        """By name, the users' topics that this bus stores for them, and so has to trim."""
        return {}

    @abstractmethod
    def read(
        self, start: Positions, group: str | None = None
    ) -> AbstractAsyncContextManager[Reader]: ...

    @abstractmethod
    def user_topic(
        self, name: str, login: str | None = None
    ) -> AbstractAsyncContextManager[UserTopic]:
        """The name is outside the namespace. `login` replaces the bus's own, if it has any."""

    @abstractmethod
    async def snapshot(self, wanted: Collection[Topic], take: TakeRecords) -> Cut:
        """Hand over these topics and all local ones, each partition in order, while others write.

        The records within the cut hold each commit whole or not at all, and no effect without its
        cause. Some outside it may be handed over too. State comes as the records of its changelog.
        """

    @abstractmethod
    def loader(self) -> AbstractAsyncContextManager[Loader]:
        """One at a time: a second is refused, or fences the first."""

    @abstractmethod
    def join(self, changelog: Topic) -> AbstractAsyncContextManager[Membership]: ...

    @abstractmethod
    def own(self, changelog: Partition, cache: Path) -> AbstractAsyncContextManager[Owner]:
        """Fence the previous owner, then restore the state that it committed."""

    @abstractmethod
    async def committed(self, changelog: Partition, key: str) -> bytes | None:
        """One row of a partition's state, read without fencing its owner."""

    def cached_states(
        self, changelog: Partition, cache: Path
    ) -> AbstractAsyncContextManager[list[StoredState]]:
        """The copies in this folder, including one that `own` set aside as it did not match."""
        return nullcontext([])

    def drop_set_aside(self, changelog: Partition, cache: Path) -> None:  # noqa: B027
        """Call it once the changelog is known to have lost nothing."""
