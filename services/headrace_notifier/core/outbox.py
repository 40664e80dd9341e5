"""Notices that are not delivered yet.

One that is due is a numbered row, which the courier tries once. If that fails it waits in a
timer, and comes back under a new number. So the courier needs only a cursor, and a report that
arrives twice finds no row.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from headrace_events.messages.notifier_inbox import NoticeTried
from headrace_events.messages.public import DeadLetter
from headrace_events.processor.step import Step, Table
from headrace_model.durations import describe_duration
from headrace_model.names import derive_id
from headrace_notifier.core.notification import News, title

_FIRST_PAUSE = timedelta(seconds=2)
_LONGEST_PAUSE = timedelta(minutes=10)
_GIVE_UP_AFTER = timedelta(hours=24)


class Notice(Struct, frozen=True, tag=True):
    """News for one target: a URL, or the name of a secret."""

    news: News
    target: str
    reached: tuple[int, ...] = ()  # digests of the URLs and mail addresses that have it already
    failing_since: datetime | None = None
    pause: timedelta = _FIRST_PAUSE  # should the next try fail

    @property
    def names_secret(self) -> bool:
        return "://" not in self.target

    @property
    def addressee(self) -> str:
        """The target, as far as a log may show it."""
        if self.names_secret:
            return f"the secret {self.target!r}"
        return f"a {self.target.partition('://')[0]}:// URL"


class Counts(Struct, frozen=True):
    issued: int = 0
    undelivered: int = 0


DUE = Table("due", Notice)
_COUNTS = Table("counts", Counts)


def key_of(number: int) -> str:
    return f"{number:016}"


def undelivered(step: Step) -> int:
    return _counts(step).undelivered


def post(step: Step, news: News, targets: Iterable[str]) -> None:
    for target in targets:
        _count(step, undelivered=1)
        make_due(step, Notice(news, target))


def make_due(step: Step, notice: Notice) -> None:
    step.put(DUE, key_of(_counts(step).issued), notice)
    _count(step, issued=1)


def on_tried(step: Step, tried: NoticeTried) -> None:
    key = key_of(tried.number)
    if (notice := step.get(DUE, key)) is None:
        return
    step.delete(DUE, key)
    failing_since = notice.failing_since or step.now
    if tried.error and step.now - failing_since < _GIVE_UP_AFTER:
        pause = min(2 * notice.pause, _LONGEST_PAUSE)
        again = replace(notice, reached=tried.reached, failing_since=failing_since, pause=pause)
        step.set_timer(f"retry/{key}", step.now + notice.pause, again)
        return
    _count(step, undelivered=-1)
    if tried.error:
        reason = (
            f"The message {title(notice.news)!r} did not reach {notice.addressee} in "
            f"{describe_duration(_GIVE_UP_AFTER)}. {tried.error}"
        )
        id, value = derive_id("notice", tried.workflow, key), msgspec.json.encode(notice.news)
        step.emit(DeadLetter(id, step.now, "notifier", reason, value=value))


def _counts(step: Step) -> Counts:
    return step.get(_COUNTS, "") or Counts()


def _count(step: Step, issued: int = 0, undelivered: int = 0) -> None:
    before = _counts(step)
    step.put(_COUNTS, "", Counts(before.issued + issued, before.undelivered + undelivered))
