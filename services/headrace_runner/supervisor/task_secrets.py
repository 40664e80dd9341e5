"""Hands secrets to tasks, and keeps them off the bus."""

import codecs
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

import msgspec
from msgspec.structs import replace

from headrace_events.config.masking import Masker
from headrace_events.messages.attempts import Outcome
from headrace_events.messages.reports import MARKDOWN, SVG, TABLE, ReportTable
from headrace_model.errors import BadValue
from headrace_runner.protocol import Finished

_ROTATED_VALUES_KEPT = 32


class Secrets:
    """The values to mask. A warm worker may remember a rotated value, so it stays masked."""

    def __init__(self, read_all: Callable[[], Iterable[str]]) -> None:
        self.masker = Masker(())
        self._read_all = read_all
        self._values: list[str] = []  # the newest first
        self._in_use = Counter[str]()

    def refresh(self, more: Iterable[str] = ()) -> None:
        """Mask the secrets as they are now, and `more`."""
        current = {*more, *self._read_all()}
        if not current.issubset(self._values):
            current.update(self._in_use)
            rotated = [value for value in self._values if value not in current]
            self._values = [*current, *rotated[:_ROTATED_VALUES_KEPT]]
            self.masker = Masker(self._values)

    def hold(self, values: Sequence[str]) -> None:
        """Keep these masked until they are released, however many others are rotated."""
        self._in_use += Counter(values)
        self.refresh(values)

    def release(self, values: Sequence[str]) -> None:
        self._in_use -= Counter(values)


class Log(Protocol):
    def write(self, data: bytes) -> None: ...
    def close(self, last_line: str | None = None) -> None: ...


class MaskedLog:
    """Masks output before the log cuts it into pieces, which could split a secret."""

    def __init__(self, open_log: Callable[[], Log], secrets: Secrets) -> None:
        self._open_log = open_log
        self._secrets = secrets
        self._log: Log | None = None  # as many attempts print nothing
        self._held_back = ""

    def write(self, data: bytes) -> None:
        log = self._log or self._open()
        if not self._secrets.masker.is_empty:
            text = self._held_back + self._decode(data)
            text, self._held_back = self._secrets.masker.release(text)
            data = text.encode(errors="surrogateescape")
        log.write(data)

    def close(self, last_line: str | None = None) -> None:
        if self._log or last_line:
            log = self._log or self._open()
            rest = self._secrets.masker.mask(self._held_back + self._decode(b"", True))
            log.write(rest.encode(errors="surrogateescape"))
            log.close(last_line)

    def _open(self) -> Log:
        self._decode = codecs.getincrementaldecoder("utf-8")(errors="surrogateescape").decode
        self._log = self._open_log()
        return self._log


def without_secrets(finished: Finished, masker: Masker) -> Finished:
    """Mask the error. Data that holds a secret fails the task, as masking would make it wrong."""
    if masker.is_empty:
        return finished

    def holds_secret(json: bytes | None) -> bool:
        return json is not None and masker.finds(json.decode())

    if finished.result and finished.result_was_printed and holds_secret(finished.result):
        line = masker.mask(msgspec.json.decode(finished.result) or "")
        # A success with an error has a result that is only for show.
        error = "A secret in this result was masked, so no task can take it."
        finished = replace(finished, result=msgspec.json.encode(line or None), error=error)
    for what, json in (
        ("The task's result", finished.result),
        ("A value that the task set", finished.values),
        ("An update that the task emitted", finished.emits),
    ):
        if holds_secret(json):
            return Finished(Outcome.FAILED, error=_refusal(what), retryable=False)
    return replace(finished, error=finished.error and masker.mask(finished.error))


def masked_report(media_type: str, content: bytes, masker: Masker) -> bytes:
    if masker.is_empty:
        return content
    if media_type == TABLE:
        table = msgspec.json.decode(content, type=ReportTable)
        columns, *rows = ([*map(masker.mask, row)] for row in (table.columns, *table.rows))
        return msgspec.json.encode(replace(table, columns=columns, rows=rows))
    text = content.decode(errors="surrogateescape")
    if media_type in (MARKDOWN, SVG):
        return masker.mask(text).encode(errors="surrogateescape")
    require_no_secret("The report's image", text, masker)  # masking would damage it
    return content


def require_no_secret(what: str, json: str, masker: Masker) -> None:
    if masker.finds(json):
        raise BadValue(_refusal(what))


def _refusal(what: str) -> str:
    return (
        f"{what} holds a secret, which would be stored on the bus for anyone to read. "
        "Pass on the secret's name, and call secret() in the task that needs it."
    )
