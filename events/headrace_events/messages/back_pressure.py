"""A count of the runs that a workflow has waiting, which goes from trigger to planner to
dispatcher and back. It follows every run request and ready task that was sent before it."""

from collections.abc import Mapping

from headrace_events import topics
from headrace_events.messages.base import Message, keyed_by

# A key with this many queued runs, or ready tasks, is hot.
HOT_KEY_RUNS = 100
MOST_HOT_KEYS = 100
# A key can get this many more runs before a count shows that it is hot. They are not counted, or a
# few such keys would use up the room of all the others.
RUNS_BETWEEN_COUNTS = 1200
# A key's other tasks count as queued behind these, so that it can become hot before reading stops.
_WAITING_TASKS_OF_KEY = 10


class _Count(Message, frozen=True):
    record_key = keyed_by("workflow")

    workflow: str
    id: str


class CountQueued(_Count, frozen=True):
    """The trigger service asks how many of a workflow's runs wait."""

    topic = topics.RUN_REQUESTS


class CountReady(_Count, frozen=True):
    """The planner's part of the count, to which the dispatcher adds the ready tasks."""

    topic = topics.TASK_READY

    waiting: int
    queued_by_key: int
    hot_keys: tuple[str, ...]

    def with_tasks(self, by_key: Mapping[str | None, int]) -> "WaitingCounted":
        """A key's tasks count only until it is hot, or one large map would stop every key."""
        hot = [key for key, count in by_key.items() if key and count >= HOT_KEY_RUNS]
        counted = [min(count, HOT_KEY_RUNS) for key, count in by_key.items() if key]
        first = sum(min(count, _WAITING_TASKS_OF_KEY) for count in counted)
        waiting, behind = by_key.get(None, 0) + first, sum(counted) - first
        keys = tuple(dict.fromkeys((*self.hot_keys, *hot)))[:MOST_HOT_KEYS]
        return WaitingCounted(
            self.workflow, self.id, self.waiting + waiting, self.queued_by_key + behind, keys
        )


class WaitingCounted(_Count, frozen=True):
    """How many of a workflow's runs and tasks wait, and which keys have many queued runs."""

    topic = topics.TRIGGER_INBOX

    waiting: int
    queued_by_key: int
    hot_keys: tuple[str, ...]
