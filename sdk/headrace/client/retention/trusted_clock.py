"""The time from which `retention` counts back. No I/O.

It is never ahead of the system's clock, but follows a jump forward only slowly. So a clock that is
years ahead for a while removes little more than a right one would have.
"""

from datetime import datetime, timedelta

CATCHES_UP_BY = 24  # a day in an hour
_STEADY_AFTER = timedelta(hours=1)
_JUMP_SECONDS = 2


class TrustedClock:
    def __init__(self, known: datetime, monotonic: float, retention: timedelta) -> None:
        """`known` is a time that has certainly passed."""
        self._time = known
        self._monotonic = self._steady_since = monotonic
        self._steady_after = min(retention, _STEADY_AFTER).total_seconds()
        self._offset: float | None = None  # between the two clocks

    def advance(self, now: datetime, monotonic: float) -> datetime:
        offset = now.timestamp() - monotonic
        if self._offset is not None and abs(offset - self._offset) > _JUMP_SECONDS:
            self._steady_since = monotonic
        elapsed = monotonic - self._monotonic
        steady = max(0, min(elapsed, monotonic - self._steady_since - self._steady_after))
        gained = timedelta(seconds=elapsed + (CATCHES_UP_BY - 1) * steady)
        self._time = min(now, self._time + gained)
        self._monotonic, self._offset = monotonic, offset
        return self._time
