"""Notifications that are not delivered yet.

One that is due is a numbered row, which the sender tries once. If that fails it waits in a
timer, and comes back under a new number. So the sender needs only a cursor, and a result that
arrives twice finds no row.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta

from msgspec import Struct, field
from msgspec.json import encode
from msgspec.structs import replace

from headrace_events.messages.notifier_inbox import NoticeTried
from headrace_events.messages.public import DeadLetter
from headrace_events.processor.step import Step, Table
from headrace_model.durations import describe_duration
from headrace_model.names import derive_id
from headrace_notifier.core.notification import Notification

_FIRST_DELAY = timedelta(seconds=2)
_LONGEST_DELAY = timedelta(minutes=10)
_GIVE_UP_AFTER = timedelta(hours=24)


class OutboxEntry(Struct, frozen=True, tag="Notice"):
    """A notification for one target: a URL, or the name of a secret."""

    notification: Notification = field(name="news")
    target: str
    reached: tuple[int, ...] = ()  # digests of the URLs and mail addresses that have it already
    failing_since: datetime | None = None
    delay: timedelta = field(default=_FIRST_DELAY, name="pause")  # if the next try fails

    @property
    def names_secret(self) -> bool:
        return "://" not in self.target

    @property
    def target_label(self) -> str:
        """The target, as far as a log may show it."""
        if self.names_secret:
            return f"the secret {self.target!r}"
        return f"a {self.target.partition('://')[0]}:// URL"


class Counts(Struct, frozen=True):
    issued: int = 0
    undelivered: int = 0


DUE = Table("due", OutboxEntry)
_COUNTS = Table("counts", Counts)


def key_of(number: int) -> str:
    return f"{number:016}"


def undelivered(step: Step) -> int:
    return _counts(step).undelivered


def enqueue(step: Step, notification: Notification, targets: Iterable[str]) -> None:
    for target in targets:
        _count(step, undelivered=1)
        make_due(step, OutboxEntry(notification, target))


def make_due(step: Step, entry: OutboxEntry) -> None:
    step.put(DUE, key_of(_counts(step).issued), entry)
    _count(step, issued=1)


def on_tried(step: Step, tried: NoticeTried) -> None:
    key = key_of(tried.number)
    if (entry := step.get(DUE, key)) is None:
        return
    step.delete(DUE, key)
    failing_since = entry.failing_since or step.steady
    if tried.error and step.steady - failing_since < _GIVE_UP_AFTER:
        delay = min(2 * entry.delay, _LONGEST_DELAY)
        again = replace(entry, reached=tried.reached, failing_since=failing_since, delay=delay)
        step.set_timer(f"retry/{key}", step.now + entry.delay, again)
        return
    _count(step, undelivered=-1)
    if tried.error:
        reason = (
            f"The message {entry.notification.title!r} did not reach {entry.target_label} in "
            f"{describe_duration(_GIVE_UP_AFTER)}. {tried.error}"
        )
        id, value = derive_id("notice", tried.workflow, key), encode(entry.notification)
        step.emit(DeadLetter(id, step.now, "notifier", reason, value=value))


def _counts(step: Step) -> Counts:
    return step.get(_COUNTS, "") or Counts()


def _count(step: Step, issued: int = 0, undelivered: int = 0) -> None:
    before = _counts(step)
    step.put(_COUNTS, "", Counts(before.issued + issued, before.undelivered + undelivered))
