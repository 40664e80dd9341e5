"""Keeps one partition's checkpoint as its inputs are handled. No I/O."""

from collections import deque
from datetime import datetime

from headrace_events.positions import MARKS_KEPT, Checkpoint, Version, mark_of, unpack
from headrace_events.records import Delivery, Positions


class Progress:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self.committed = checkpoint
        self.positions = checkpoint.positions
        self._recent = {each: deque[Delivery](maxlen=MARKS_KEPT) for each in self.positions}

    def note_handled(self, delivery: Delivery) -> None:
        """Call it for every record, in order, be it new or not."""
        self._recent[delivery.partition].append(delivery)

    def is_new(self, delivery: Delivery) -> bool:
        missing = self.positions[delivery.partition].missing
        return not missing or mark_of(delivery) not in unpack(missing)

    def next_checkpoint(self, handled: Positions, now: datetime) -> Checkpoint:
        for partition, recent in self._recent.items():
            position = self.positions[partition]
            if recent or handled[partition] > position.offset:
                self.positions[partition] = position.advanced(handled[partition], list(recent))
                recent.clear()
        repaired_at, commits = self.committed.version
        return Checkpoint(list(self.positions.items()), Version(repaired_at, commits + 1), now)
