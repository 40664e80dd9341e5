"""One thing to tell, and its words."""

import re
import shlex
from collections.abc import Sequence
from datetime import UTC, datetime

from msgspec import Struct

LOG_LINES = 20
_LONGEST_LINE = 300
_LONGEST_DETAIL = 2000
_VERBS = {
    "start": "started",
    "success": "succeeded",
    "failure": "failed",
    "cancelled": "was cancelled",
    "skipped": "was skipped",
    "retry": "will be retried",
    "warn_after": "is slow",
    "late": "is late",
    "trigger_error": "has a trigger error",
}
_TERMINAL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_CHAT_MARKUP = re.compile(r"[<@]|\](?=\()")
_ZERO_WIDTH_SPACE = "\u200b"


class FailedAttempt(Struct, frozen=True):
    task: str
    number: int


class News(Struct, frozen=True, omit_defaults=True):
    event: str
    time: datetime
    workflow: str
    run_id: str | None = None
    task: str | None = None  # none if it is about the workflow
    detail: str | None = None
    culprit: FailedAttempt | None = None  # whose log is to be quoted
    speaks_for_items: bool = False


def clipped(detail: str | None) -> str | None:
    return detail and _cut(detail, _LONGEST_DETAIL)


def title(news: News) -> str:
    """Only names go in it, and on one line: it becomes a mail header."""
    subject = f"{news.workflow}: {news.task}" if news.task else news.workflow
    return " ".join(_printable(f"{subject} {_VERBS[news.event]}").split())


def body(news: News, log: Sequence[str], room: int, *, for_chat: bool = False) -> str:
    """To fit in `room` characters it drops the oldest log lines, and then cuts the detail."""

    def plain(text: str) -> str:
        return defused(_printable(text)) if for_chat else _printable(text)

    facts = {
        "Workflow": news.workflow,
        "Run": news.run_id,
        "Task": news.culprit.task if news.culprit else news.task,
        "Time": f"{news.time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC",
        "Note": news.speaks_for_items and "For this event, its other items go unreported.",
        "Look further": shlex.join(_command(news)),
    }
    text = plain("\n".join(f"{name}: {fact}" for name, fact in facts.items() if fact))
    if news.detail:
        text += f"\n\n{plain(news.detail)}"
    lines = [plain(_cut(line, _LONGEST_LINE)) for line in log[-LOG_LINES:]]
    for first in range(len(lines)):
        if len(whole := "\n".join([text, "", "Last log lines:", *lines[first:]])) <= room:
            return whole
    return _cut(text, room)


def defused(text: str) -> str:
    """Chats find mentions and links even in plain text. An invisible character parts them."""
    return _CHAT_MARKUP.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", text)


def _command(news: News) -> list[str]:
    if news.run_id is None:
        return ["headrace", "why", news.workflow]
    if news.culprit:
        return ["headrace", "logs", news.run_id, news.culprit.task]
    return ["headrace", "show", news.run_id]


def _printable(text: str) -> str:
    return _TERMINAL_CODES.sub("", text)


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: max(length - 1, 0)]}…"
