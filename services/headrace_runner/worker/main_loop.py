"""A worker's main loop: one attempt after another, with the process restored between them."""

import faulthandler
import io
import logging
import os
import signal
import sys
from functools import wraps
from typing import Any, NoReturn

from msgspec.structs import replace

from headrace.execution.process_state.baseline import BASELINE
from headrace_events.messages.attempts import Outcome
from headrace_runner.protocol import Finished, Loaded, Start, ToShared
from headrace_runner.worker import exiting
from headrace_runner.worker.attempt import FindCode, run_attempt
from headrace_runner.worker.channel import Channel
from headrace_runner.worker.function_lookup import FunctionLookup, find_once


def set_up_output() -> None:
    faulthandler.enable()
    for stream in (sys.stdout, sys.stderr):
        assert isinstance(stream, io.TextIOWrapper)
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    _log_to_stderr()


def serve(descriptor: int) -> NoReturn:
    channel = Channel(descriptor)
    message = channel.receive()
    if isinstance(message, ToShared):
        from headrace_runner.worker.shared_worker import SharedWorker  # others need no asyncio

        SharedWorker(channel).serve(message)
    elif isinstance(message, Start) and message.isolated:  # so nothing will have to be restored
        _exit_after(_run(message, channel, find_once), channel)
    elif isinstance(message, Start):
        BASELINE.take()
        with BASELINE.watching_imports(message.code_dir):
            _run_attempts(message, channel)
    os._exit(0)


def _run_attempts(message: object, channel: Channel) -> None:
    lookup, is_restored = FunctionLookup(), True
    while isinstance(message, Start):
        if not is_restored:
            _exit_after(Finished(Outcome.FAILED, needs_unused_worker=True), channel)
        finished = _run(message, channel, lookup.find)
        if exiting.has_leftovers():
            _exit_after(finished, channel)
        channel.send(finished)
        # Only now, so that the next task of the run need not wait for it.
        for timer in (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF):
            signal.setitimer(timer, 0)
        is_restored = BASELINE.restore(lookup.is_as_loaded)
        message = channel.receive()
    exiting.run_exit_handlers()


def _run(start: Start, channel: Channel, find_code: FindCode) -> Finished:
    own_pid = os.getpid()
    finished = run_attempt(
        start,
        channel.ask,
        find_code,
        on_loaded=lambda: channel.send(Loaded()),
        on_return=exiting.wait_for_threads,
    )
    if os.getpid() != own_pid:  # the task forked, and this is the copy
        os._exit(0)
    exiting.flush_output()
    return finished


def _exit_after(finished: Finished, channel: Channel) -> NoReturn:
    exiting.run_exit_handlers()  # before the attempt ends, and so within its timeout
    channel.send(replace(finished, worker_exits=True))
    os._exit(0)


def _log_to_stderr() -> None:
    """Log to stderr, but let a task's own `basicConfig` replace that."""
    configure = logging.basicConfig
    configure(level=logging.INFO, format="%(levelname)s %(name)s: %(message)s")
    ours = logging.root.handlers[:1]

    @wraps(configure)
    def replace_ours(**options: Any) -> None:
        if options and logging.root.handlers == ours:
            options["force"] = True
        configure(**options)

    logging.basicConfig = replace_ours
