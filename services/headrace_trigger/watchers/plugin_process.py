"""Answers each question on standard input with one batch, until that input closes."""

import json
import os
import signal
import threading
from queue import SimpleQueue
from typing import BinaryIO

import msgspec

from headrace.execution.polling import Poll, find_source
from headrace_model.errors import HeadraceError
from headrace_trigger.watchers.batches import Batch, Question, take_batch

_GRACE_SECONDS = 5
_LONGEST_ERROR = 10_000


def _answer(question: Question) -> Batch:
    try:
        # With a cursor of its own, which it may change in place.
        cursor = json.loads(json.dumps(question.cursor))
        asked = Poll(json.loads(question.config), cursor, question.since, question.secret)
        return take_batch(find_source(question.kind).poll(asked) or (), question.cursor)
    except Exception as error:
        text = (
            str(error) if isinstance(error, HeadraceError) else f"{type(error).__name__}: {error}"
        )
        return Batch(error=text.encode(errors="replace").decode()[:_LONGEST_ERROR] or "It failed.")


def _listen(incoming: BinaryIO, questions: SimpleQueue[bytes]) -> None:
    for line in incoming:
        questions.put(line)
    os.killpg(os.getpid(), signal.SIGKILL)  # the service has gone, even if a poll is under way


def _serve() -> None:
    incoming, outgoing = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115
    # What a source prints would break the conversation, and could hold its secret.
    for standard in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), standard)
    questions: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_listen, args=(incoming, questions), daemon=True).start()
    while True:
        question = msgspec.json.decode(questions.get(), type=Question)
        signal.alarm(int(question.seconds) + _GRACE_SECONDS)  # for one that starves the listener
        answer = _answer(question)
        signal.alarm(0)
        outgoing.write(msgspec.json.encode(answer) + b"\n")
        outgoing.flush()


if __name__ == "__main__":
    _serve()
