"""How long a runner's news may wait for more.

Each report sets off a round of commits, which costs much the same for one attempt as for all.
"""

from collections.abc import Callable

from headrace_events.messages.attempts import Attempt, AttemptEnded, AttemptStarted
from headrace_events.messages.base import Message

# A start holds nothing up, and that of a short attempt can share the commits of its end.
START_LINGERS_SECONDS = 0.025
# Short attempts that began together tend to end together.
END_LINGERS_SECONDS = 0.01


class Round:
    def __init__(self, is_being_refilled: Callable[[], bool]) -> None:
        self._is_being_refilled = is_being_refilled
        self._just_started: set[Attempt] = set()  # and still running

    def patience_for(self, message: Message) -> float:
        """In seconds. Only the ends of attempts that started in this round wait at all."""
        if isinstance(message, AttemptStarted):
            self._just_started.add(message.attempt)
            return START_LINGERS_SECONDS
        if not isinstance(message, AttemptEnded) or message.attempt not in self._just_started:
            return 0
        self._just_started.remove(message.attempt)
        # Slots that have fallen out of step would otherwise stay so, with a round for each group.
        if self._is_being_refilled():
            return START_LINGERS_SECONDS
        return END_LINGERS_SECONDS if self._just_started else 0

    def close(self) -> None:
        self._just_started.clear()
