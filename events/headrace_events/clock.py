"""Tells a jump of the clock from time that has passed. No I/O.

The machine's uptime counts on through a sleep, and nobody can set it. If the clock has moved by
another amount than the uptime, it has jumped. A partition stores its last reading, so a jump is
also found after a restart.

*Steady* time is the clock's time with all jumps taken out. Durations are stored in it, so that a
jump changes one stored offset, and not every timer.
"""

from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec import Struct

from headrace_model.durations import describe_duration

_SMALLEST_JUMP_SECONDS = 0.5
_SMALLEST_REPORTED = timedelta(seconds=5)
_LONGEST_DOWNTIME_SECONDS = timedelta(days=365).total_seconds()
_MOST_SKEW = timedelta(minutes=1)


class Reading(Struct, frozen=True, array_like=True, gc=False):
    time: datetime
    uptime: float
    boot: str  # only uptimes of the same boot can be compared


class Jump(NamedTuple):
    by: timedelta  # negative if the clock went back
    to: datetime

    @property
    def is_forward(self) -> bool:
        return self.by > timedelta()

    @property
    def is_large(self) -> bool:
        """A small one, such as a leap second, is allowed for and not reported."""
        return abs(self.by) >= _SMALLEST_REPORTED

    def is_same_as(self, other: "Jump") -> bool:
        """Partitions notice a jump one after another, and so measure it a little differently."""
        return abs(self.by - other.by) < _SMALLEST_REPORTED and abs(self.to - other.to) < _MOST_SKEW

    def __str__(self) -> str:
        way, to = "forward" if self.is_forward else "back", self.to.isoformat(timespec="seconds")
        return f"jumped {way} by {describe_duration(abs(self.by))}, to {to}"


class ClockState(Struct, frozen=True):
    reading: Reading
    offset: timedelta = timedelta()  # steady time less the clock's time

    def without_jump(self, new: Reading) -> datetime:
        """The time that `new` would show if the clock had not jumped since the last reading."""
        last = self.reading
        moved = (new.time - last.time).total_seconds()
        if new.boot == last.boot:
            passed = new.uptime - last.uptime
            has_jumped = abs(moved - passed) >= _SMALLEST_JUMP_SECONDS
            return last.time + timedelta(seconds=passed) if has_jumped else new.time
        # After a reboot, or on another machine, a later time may just be downtime.
        may_be_downtime = -_SMALLEST_JUMP_SECONDS < moved < _LONGEST_DOWNTIME_SECONDS
        return new.time if may_be_downtime else last.time

    def after(self, new: Reading) -> tuple["ClockState", Jump | None]:
        by = new.time - self.without_jump(new)
        return ClockState(new, self.offset - by), Jump(by, new.time) if by else None


def is_misdated(time: datetime, now: datetime) -> bool:
    """Whether something that has happened is dated so far ahead that its date says nothing."""
    return time - now > _MOST_SKEW
