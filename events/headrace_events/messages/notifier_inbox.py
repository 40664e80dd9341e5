"""What the notifier tells itself, and is asked, on notifier-inbox."""

from msgspec import Struct

from headrace_events import topics
from headrace_events.messages.base import Message, keyed_by
from headrace_events.messages.operations import Request

LINEAGE_STATE = "lineage"  # a table of the notifier's state, with one row under the key ""


class LineageState(Struct, frozen=True, omit_defaults=True):
    """Pruning reads it too, as the notifier may be down and has its own settings."""

    is_on: bool = False
    issued: int = 0
    waiting: int = 0
    error: str | None = None


class Undelivered(Struct, frozen=True):
    alerts: int
    lineage_events: int = 0
    lineage_error: str = ""


class NoticeTried(Message, frozen=True):
    """The result of one try to deliver a notification. URLs appear only as digests."""

    topic = topics.NOTIFIER_INBOX
    record_key = keyed_by("workflow")

    workflow: str
    number: int
    reached: tuple[int, ...] = ()
    error: str | None = None


class AskNotifier(Request, frozen=True):
    """How many of this partition's messages are not delivered yet?

    The answer is the number of alerts, or `Undelivered` if OpenLineage events are held up.
    """

    topic = topics.NOTIFIER_INBOX
