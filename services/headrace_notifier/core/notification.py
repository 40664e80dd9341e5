"""One event to report, and the title and body of its message."""

import re
import shlex
from collections.abc import Sequence
from datetime import UTC, datetime

from msgspec import Struct, field

LOG_LINES = 20
_LONGEST_LINE = 300
_LONGEST_DETAIL = 2000
# For each event, the end of its title, and its severity as Apprise names it.
_EVENTS = {
    "start": ("started", "info"),
    "success": ("succeeded", "success"),
    "failure": ("failed", "failure"),
    "cancelled": ("was cancelled", "warning"),
    "skipped": ("was skipped", "warning"),
    "retry": ("will be retried", "warning"),
    "warn_after": ("is slow", "warning"),
    "late": ("is late", "failure"),
    "stale": ("has a stale asset", "failure"),
    "fresh": ("has a fresh asset again", "success"),
    "trigger_error": ("has a trigger error", "failure"),
    "clock_jumped": ("saw the clock jump", "warning"),
    "partition_stopped": ("has stopped a partition", "failure"),
}
_TERMINAL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_CHAT_MARKUP = re.compile(r"[<@]|\](?=\()")
_ZERO_WIDTH_SPACE = "\u200b"


class FailedAttempt(Struct, frozen=True):
    task: str
    number: int


class Notification(Struct, frozen=True, omit_defaults=True):
    event: str
    time: datetime
    workflow: str
    run_id: str | None = None
    task: str | None = None  # none if it is about the workflow
    detail: str | None = None
    failed_attempt: FailedAttempt | None = field(default=None, name="culprit")  # its log is quoted
    # The task is an item of a map or loop, whose other items do not report this event.
    is_for_all_items: bool = field(default=False, name="speaks_for_items")
    key: str | None = None  # the run's

    @property
    def title(self) -> str:
        """Only names go in it, and on one line: it becomes a mail header."""
        subject = f"{self.workflow}: {self.task}" if self.task else self.workflow or "Headrace"
        return " ".join(_printable(f"{subject} {_EVENTS[self.event][0]}").split())

    @property
    def severity(self) -> str:
        return _EVENTS[self.event][1]

    def body(self, log: Sequence[str], room: int, *, for_chat: bool = False) -> str:
        """To fit in `room` characters it drops the oldest log lines, and then cuts the detail."""

        def plain(text: str) -> str:
            return escaped_for_chat(_printable(text)) if for_chat else _printable(text)

        facts = {
            "Workflow": self.workflow,
            "Run": self.run_id,
            "Key": self.key and _cut(" ".join(self.key.split()), _LONGEST_LINE),
            "Task": self.failed_attempt.task if self.failed_attempt else self.task,
            "Time": f"{self.time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC",
            "Note": self.is_for_all_items and "For this event, its other items go unreported.",
            "Look further": shlex.join(self._command()),
        }
        text = plain("\n".join(f"{name}: {fact}" for name, fact in facts.items() if fact))
        if self.detail:
            text += f"\n\n{plain(self.detail)}"
        lines = [plain(_cut(line, _LONGEST_LINE)) for line in log[-LOG_LINES:]]
        for first in range(len(lines)):
            if len(whole := "\n".join([text, "", "Last log lines:", *lines[first:]])) <= room:
                return whole
        return _cut(text, room)

    def _command(self) -> list[str]:
        if not self.workflow:
            return ["headrace", "status" if self.event == "clock_jumped" else "doctor"]
        if self.event in ("stale", "fresh"):
            return ["headrace", "assets"]
        if self.run_id is None:
            return ["headrace", "why", self.workflow]
        if self.failed_attempt:
            return ["headrace", "logs", self.run_id, self.failed_attempt.task]
        return ["headrace", "show", self.run_id]


def truncated(detail: str | None) -> str | None:
    return detail and _cut(detail, _LONGEST_DETAIL)


def escaped_for_chat(text: str) -> str:
    """Chats find mentions and links even in plain text. An invisible character breaks them."""
    return _CHAT_MARKUP.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", text)


def _printable(text: str) -> str:
    return _TERMINAL_CODES.sub("", text)


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: max(length - 1, 0)]}…"
