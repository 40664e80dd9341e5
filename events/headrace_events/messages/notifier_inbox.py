"""What the notifier tells itself, and is asked, on notifier-inbox."""

from headrace_events import topics
from headrace_events.messages.base import Message, keyed_by
from headrace_events.messages.operations import Request


class NoticeTried(Message, frozen=True):
    """The result of one try to deliver a notification. URLs appear only as digests."""

    topic = topics.NOTIFIER_INBOX
    record_key = keyed_by("workflow")

    workflow: str
    number: int
    reached: tuple[int, ...] = ()
    error: str | None = None


class AskNotifier(Request, frozen=True):
    """How many of this partition's messages are not delivered yet?"""

    topic = topics.NOTIFIER_INBOX
