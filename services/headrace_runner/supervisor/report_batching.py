"""How long a runner's report may wait for others to share its batch.

Each batch leads to commits in other services, which cost about the same whatever its size.
"""

from collections.abc import Callable

from headrace_events.messages.attempts import Attempt, AttemptEnded, AttemptStarted
from headrace_events.messages.base import Message

# Nothing waits for a start, so a short attempt's start can share a batch with its end.
START_DELAY_SECONDS = 0.025
# Short attempts that began together tend to end together.
END_DELAY_SECONDS = 0.01


class ReportBatch:
    def __init__(self, is_being_refilled: Callable[[], bool]) -> None:
        self._is_being_refilled = is_being_refilled
        self._just_started: set[Attempt] = set()  # and still running

    def delay_for(self, message: Message) -> float:
        """In seconds. Only the ends of attempts that started in this batch wait at all."""
        if isinstance(message, AttemptStarted):
            self._just_started.add(message.attempt)
            return START_DELAY_SECONDS
        if not isinstance(message, AttemptEnded) or message.attempt not in self._just_started:
            return 0
        self._just_started.remove(message.attempt)
        # Otherwise slots that have fallen out of step stay so, with a batch for each group.
        if self._is_being_refilled():
            return START_DELAY_SECONDS
        return END_DELAY_SECONDS if self._just_started else 0

    def close(self) -> None:
        self._just_started.clear()
