"""The last lines that an attempt wrote."""

from headrace.history.local_copy import History
from headrace.history.log_lines import LineAssembler
from headrace_events import topics
from headrace_events.codec import encoding
from headrace_events.installation.installation import Installation
from headrace_events.messages.public import TaskLog
from headrace_notifier.core.notification import LOG_LINES, FailedAttempt

_FIRST_WINDOW = 64
_WIDEST_WINDOW = 16_384
_ENOUGH_CHARACTERS = 64_000


async def log_tail(installation: Installation, run_id: str, attempt: FailedAttempt) -> list[str]:
    """Reads backwards, a window at a time: a run's log can be huge, and the end is near."""
    partition = installation.partition_for(topics.TASK_LOGS, run_id)
    async with History.open(installation) as history:
        await history.catch_up_on([partition])
        first, last = history.runs.log_span(run_id) or (0, -1)
    key, pieces = run_id.encode(), list[TaskLog]()
    end, window = last + 1, _FIRST_WINDOW
    while end > first and not _is_enough(pieces):
        start, earlier = max(first, end - window), list[TaskLog]()
        async with installation.bus.read({partition: start}) as reader:
            async for batch in reader.until({partition: end}):
                ours = (each for each in batch if each.key == key and each.offset < end)
                earlier += (
                    piece
                    for _, piece in encoding.decode_public(ours)
                    if isinstance(piece, TaskLog)
                    and FailedAttempt(piece.task, piece.attempt) == attempt
                )
        pieces = earlier + pieces
        end, window = start, min(4 * window, _WIDEST_WINDOW)
    assembler = LineAssembler()
    lines = [line for piece in pieces for line in assembler.add(piece)]
    return [line.text for line in (*lines, *assembler.finish_all())][-LOG_LINES:]


def _is_enough(pieces: list[TaskLog]) -> bool:
    text = "".join(piece.text for piece in pieces)
    return text.count("\n") > LOG_LINES or len(text) > _ENOUGH_CHARACTERS
