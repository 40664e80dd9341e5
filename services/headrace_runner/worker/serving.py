"""A worker's life: one attempt after another, with nothing of one left for the next."""

import faulthandler
import io
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

import msgspec
from msgspec.structs import replace

from headrace.authoring.builder import Code
from headrace.kinds import executor_of
from headrace.kinds.call import Call, Completion
from headrace.runtime import Context, Fail, Retry, Skip, running
from headrace_events.messages.attempts import Outcome
from headrace_events.work import RunFacts, Work
from headrace_model import limits
from headrace_model.errors import BadValue
from headrace_model.spec import Task
from headrace_model.values import to_json
from headrace_runner.protocol import Begun, Finished, Start
from headrace_runner.worker import failures
from headrace_runner.worker.channel import Channel
from headrace_runner.worker.library import Library


def serve(descriptor: int) -> NoReturn:
    faulthandler.enable()
    for stream in (sys.stdout, sys.stderr):
        assert isinstance(stream, io.TextIOWrapper)
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(name)s: %(message)s")
    channel, library, own_pid = Channel(descriptor), Library(), os.getpid()
    while start := channel.next_start():
        with _surroundings_restored():
            finished = _attempt(start, channel, library)
        if os.getpid() != own_pid:  # the task forked, and this is the copy
            break
        channel.send(replace(finished, is_spent=_has_leftovers()))
    os._exit(0)


def _attempt(start: Start, channel: Channel, library: Library) -> Finished:
    attempt, code_dir, code = start.attempt, Path(start.code_dir), None
    try:
        work = msgspec.json.decode(start.work, type=Work)
        task = msgspec.json.decode(channel.fetch(work.task), type=Task)
        facts = msgspec.json.decode(channel.fetch(work.facts), type=RunFacts)
        execute = executor_of(task.kind)
        if "function" in task.config:
            code = library.find(code_dir, attempt.workflow, attempt.node, task)
        context = Context(
            attempt.run_id,
            attempt.workflow,
            start.task,
            start.number,
            attempt.indexes,
            code_dir,
            work.error,
            facts,
            work.previous,
            channel,
        )
        channel.send(Begun())
        with running(context):
            return _completed(execute(Call(task, context, code, work, channel)), context, code)
    except Skip as skip:
        return Finished(Outcome.SKIPPED, error=failures.printable(str(skip)) or None)
    except BaseException as error:
        wait = error.after if isinstance(error, Retry) else None
        return Finished(
            Outcome.FAILED,
            error=failures.report(error, code_dir),
            retryable=_is_retryable(error, code),
            again_after=None if wait is None else wait.total_seconds(),
        )


def _completed(completion: Completion, context: Context, code: Code | None) -> Finished:
    if completion.poll_again_after is not None:
        return Finished(Outcome.RESCHEDULED, again_after=completion.poll_again_after)
    values = msgspec.json.encode(context.values) if context.values else None
    emits = msgspec.json.encode(context.updates) if context.updates else None
    limits.require_size("The set of values", len(values or b""), limits.VALUE_BYTES)
    limits.require_size("The set of emitted updates", len(emits or b""), limits.VALUE_BYTES)
    place = failures.defined_at(code.function, context.code_dir) if code else ""
    result = to_json(completion.result, f"The result of {context.task!r}{place}")
    return Finished(Outcome.SUCCEEDED, result, values, completion.chosen, emits)


def _is_retryable(error: BaseException, code: Code | None) -> bool:
    # Bad data would be just as bad next time, and the task's side effects would be repeated.
    if isinstance(error, Retry | Fail | BadValue):
        return isinstance(error, Retry)
    return code is None or code.retry_on is None or isinstance(error, code.retry_on)


@contextmanager
def _surroundings_restored() -> Iterator[None]:
    directory, environment, umask = os.getcwd(), dict(os.environ), os.umask(0o22)
    os.umask(umask)
    streams = sys.stdin, sys.stdout, sys.stderr
    try:
        yield
    finally:
        signal.alarm(0)
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        sys.stdin, sys.stdout, sys.stderr = streams
        os.umask(umask)
        os.chdir(directory)
        if os.environ != environment:
            os.environ.clear()
            os.environ.update(environment)


def _has_leftovers() -> bool:
    """Whether a process or thread of the task is still there, or it has closed our output."""
    with suppress(ChildProcessError):
        os.waitpid(-1, os.WNOHANG)
        return True
    threads = sum(not thread.daemon for thread in threading.enumerate())
    return threads > 1 or sys.stdout.closed or sys.stderr.closed
