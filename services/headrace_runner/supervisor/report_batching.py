"""The events of a runner's next report, and how long each may wait for others to share it.

Each report leads to commits in other services, which cost about the same whatever its size.
"""

from msgspec.structs import replace

from headrace_events.messages.attempts import Attempt, AttemptEnded, AttemptStarted, Start
from headrace_events.messages.base import Message

# Nothing waits for a start, so a short attempt's start can go inside its end.
START_DELAY_SECONDS = 0.025
# Short attempts that began together tend to end together.
END_DELAY_SECONDS = 0.01


class ReportBatch:
    def __init__(self) -> None:
        self._starts: dict[Attempt, AttemptStarted] = {}  # of attempts that are still running
        self._others: list[Message] = []

    def add(self, event: Message) -> float:
        """Gives the seconds that it may wait. Only the ends of short attempts wait at all."""
        if isinstance(event, AttemptStarted):
            self._starts[event.attempt] = event
            return START_DELAY_SECONDS
        if isinstance(event, AttemptEnded) and (start := self._starts.pop(event.attempt, None)):
            self._others.append(replace(event, start=Start(start.time, start.runner)))
            return END_DELAY_SECONDS if self._starts else 0
        self._others.append(event)
        return 0

    @property
    def events(self) -> list[Message]:
        """Starts go first, as an attempt's queries must follow its start."""
        return [*self._starts.values(), *self._others]
