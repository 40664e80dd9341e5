"""Sends an attempt's output to the bus in pieces, and drops its middle if it is too long."""

import asyncio
import codecs
from collections.abc import Callable
from datetime import UTC, datetime

from headrace_events.messages.attempts import TaskReady
from headrace_events.messages.public import TaskLog
from headrace_model import limits

_TAIL_BYTES = limits.MIB
_PIECE_CHARACTERS = 128 * limits.KIB
_FLUSH_SECONDS = 0.05
_PIECES_PER_DISPATCH = 2**32


class AttemptLog:
    def __init__(
        self,
        ready: TaskReady,
        send: Callable[[TaskLog], None],
        limit: int = limits.ATTEMPT_LOG_BYTES,
    ) -> None:
        self._ready = ready
        self._send = send
        self._tail_bytes = min(_TAIL_BYTES, limit // 2)
        self._head_room = limit - self._tail_bytes
        self._decode = codecs.getincrementaldecoder("utf-8")(errors="replace").decode
        self._unsent = ""
        self._tail = bytearray()
        self._cut = 0
        self._position = ready.attempt.dispatch * _PIECES_PER_DISPATCH
        self._timer: asyncio.TimerHandle | None = None

    def write(self, data: bytes) -> None:
        head, rest = data[: self._head_room], data[self._head_room :]
        self._head_room -= len(head)
        self._unsent += self._decode(head)
        self._tail += rest
        if (excess := len(self._tail) - self._tail_bytes) > 0:
            self._cut += excess
            del self._tail[:excess]
        if len(self._unsent) >= _PIECE_CHARACTERS:
            self._flush()
        elif self._unsent and not self._timer:
            self._timer = asyncio.get_running_loop().call_later(_FLUSH_SECONDS, self._flush)

    def close(self, last_line: str | None = None) -> None:
        if self._cut:
            limit = limits.describe_size(limits.ATTEMPT_LOG_BYTES)
            self._unsent += f"\n[{self._cut:,} bytes cut here: an attempt keeps {limit} of log]\n"
        self._unsent += self._decode(bytes(self._tail), True)
        if last_line:
            self._unsent += f"{last_line}\n"
        self._flush()

    def _flush(self) -> None:
        if self._timer:
            self._timer.cancel()
        text, self._unsent, self._timer = self._unsent, "", None
        ready, attempt = self._ready, self._ready.attempt
        for start in range(0, len(text), _PIECE_CHARACTERS):
            self._position += 1
            self._send(
                TaskLog(
                    time=datetime.now(UTC),
                    workflow=attempt.workflow,
                    run_id=attempt.run_id,
                    task=ready.task,
                    attempt=ready.number,
                    position=self._position,
                    text=text[start : start + _PIECE_CHARACTERS],
                )
            )
