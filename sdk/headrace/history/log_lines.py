"""Puts the pieces of tasks' output back together as whole lines."""

from collections.abc import Iterator

from headrace.history.documents import LogLine
from headrace_events.messages.public import TaskLog

_LONGEST_LINE = 2**20


def is_within(name: str, task: str | None) -> bool:
    """A map's or group's name stands for all inside it, and None for every task."""
    return task is None or name == task or name.startswith((f"{task}[", f"{task}."))


class LineAssembler:
    def __init__(self) -> None:
        self._positions: dict[tuple[str, str, int], int] = {}
        self._unfinished: dict[tuple[str, str], LogLine] = {}

    def add(self, piece: TaskLog) -> Iterator[LogLine]:
        attempt = piece.run_id, piece.task, piece.attempt
        if piece.position <= self._positions.get(attempt, -1):
            return  # a runner sent it again after an outage
        self._positions[attempt] = piece.position
        before = self._unfinished.pop((piece.run_id, piece.task), None)
        if before and before.attempt != piece.attempt:
            yield before
            before = None
        *lines, rest = ((before.text if before else "") + piece.text).split("\n")
        if len(rest) > _LONGEST_LINE:
            lines, rest = [*lines, rest], ""
        for line in lines:
            yield LogLine(piece.time, piece.task, piece.attempt, line.removesuffix("\r"))
        if rest:
            unfinished = LogLine(piece.time, piece.task, piece.attempt, rest)
            self._unfinished[piece.run_id, piece.task] = unfinished

    def finish(self, run_id: str, task: str) -> Iterator[LogLine]:
        """A last line that had no newline."""
        if line := self._unfinished.pop((run_id, task), None):
            yield line

    def finish_all(self) -> Iterator[LogLine]:
        while self._unfinished:
            yield from self.finish(*next(iter(self._unfinished)))
