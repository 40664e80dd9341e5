"""What ties a position to the log that it describes. No I/O.

An offset alone means nothing once a log has lost its end or been replaced, as other records then
take the same offsets. So a position has marks: checksums of the last records before it. It holds
for as long as those records are where they were, or have been trimmed.
"""

import struct
import zlib
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from headrace_events import topics
from headrace_events.records import Delivery, Partition

# The row of a service's state that holds its Checkpoint. It is the last of each commit.
CHECKPOINT_KEY = "positions"
# A service goes on by itself if fewer than this many of the records that it had read are lost.
MARKS_KEPT = 16
_MARK = struct.Struct("<qI")


class Mark(NamedTuple):
    offset: int
    checksum: int


def mark_of(record: Delivery) -> Mark:
    return Mark(record.offset, _checksum_of(record))


def _checksum_of(record: Delivery) -> int:
    """The time is part of it, since two updates may well be the same in all else."""
    start = zlib.crc32(b"%d %b" % (record.appended_at * 1000 + 0.5, record.key or b""))
    return zlib.crc32(record.value or b"", start)


def next_to_read(offset: int, last: Mark | None) -> int:
    """The offsets between the last record and a position held no data, but may after a loss."""
    return min(offset, last.offset + 1) if last else offset


def _pack(marks: Iterable[Mark]) -> bytes:
    return b"".join([_MARK.pack(*each) for each in marks])


def unpack(marks: bytes) -> list[Mark]:
    return [Mark(*each) for each in _MARK.iter_unpack(marks)]


class Position(Struct, frozen=True, omit_defaults=True):
    """How far a service has handled one partition. 0.1.0 stored only the offset."""

    offset: int = 0
    marks: bytes = b""  # oldest first, with no record left out between them
    time: float = 0  # of the last record
    # Records that were handled, and were gone when last looked for. A broker that was only behind
    # will show them again, and they must not count as new.
    missing: bytes = b""
    rewound_at: datetime | None = None  # since when offsets may have been used twice

    @property
    def last_mark(self) -> Mark | None:
        return unpack(self.marks[-_MARK.size :])[0] if self.marks else None

    @property
    def read_from(self) -> int:
        return next_to_read(self.offset, self.last_mark)

    def advanced(self, offset: int, handled: list[Delivery]) -> "Position":
        """`handled` are the records since this position, or the last MARKS_KEPT of them."""
        offset = max(offset, self.offset)
        if not handled:
            return replace(self, offset=offset)
        added = [_MARK.pack(each.offset, _checksum_of(each)) for each in handled]
        marks = b"".join([self.marks, *added])[-MARKS_KEPT * _MARK.size :]
        missing = self.missing and _pack(
            each for each in unpack(self.missing) if each.offset > handled[-1].offset
        )
        return Position(offset, marks, handled[-1].appended_at, missing, self.rewound_at)

    def placed_in(
        self, start: int, end: int, records: Iterable[Delivery], now: datetime
    ) -> "Position | None":
        """This position in a log as it is now, or None if that cannot be known.

        `records` are those that the log has at the marks' offsets. All that follows the last
        mark that holds is new, unless it is one of the marks after that.
        """
        marks, found = unpack(self.marks), set(map(mark_of, records))
        if not marks:
            return self if self.offset <= end else None
        holding = [each for each in marks if each.offset < start or each in found]
        if not holding:
            return None
        kept = marks.index(holding[-1]) + 1
        if kept == len(marks) and self.offset <= end:
            return self
        offset, missing = max(holding[-1].offset + 1, start), _pack(marks[kept:]) + self.missing
        return Position(offset, _pack(marks[:kept]), self.time, missing, now)


class Version(NamedTuple):
    """Orders the commits of one partition of a service's state."""

    repaired_at: int = 0  # in milliseconds. A repair outranks the commits that were lost.
    commits: int = 0

    def as_note(self, installation: str) -> str:
        return f"{installation} {self.repaired_at} {self.commits}"

    @classmethod
    def from_note(cls, note: str, installation: str) -> "Version":
        """0.1.0 left no note, and neither does a tool that moves a group's offsets."""
        match note.split():
            case [writer, repaired_at, commits] if writer == installation:
                return cls(int(repaired_at), int(commits))
        return cls()


class Checkpoint(Struct, frozen=True):
    """What a service stores with each commit."""

    inputs: list[tuple[Partition, Position]]
    version: Version = Version()
    time: datetime | None = None  # so that no two commits are the same, even of different logs

    @property
    def positions(self) -> dict[Partition, Position]:
        return dict(self.inputs)

    def with_positions(self, positions: Mapping[Partition, Position]) -> "Checkpoint":
        return replace(self, inputs=list(positions.items()))

    def encode(self) -> bytes:
        return msgspec.json.encode(self)

    @classmethod
    def decode(cls, stored: bytes | None, number: int) -> "Checkpoint":
        """Of the partition `number` of a service."""
        fields = msgspec.json.decode(stored or b"{}")
        if "inputs" in fields:
            return msgspec.convert(fields, cls)
        # 0.1.0 stored an offset for each topic.
        return cls(
            [
                (
                    Partition(name, number if topics.BY_NAME[name].is_partitioned else 0),
                    Position(at),
                )
                for name, at in fields.items()
            ]
        )
