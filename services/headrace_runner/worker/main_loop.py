"""A worker's life: one attempt after another, with nothing of one left for the next."""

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
from headrace_runner.protocol import Finished, Start, ToGuest
from headrace_runner.worker import exiting
from headrace_runner.worker.attempt import run_attempt
from headrace_runner.worker.channel import Channel
from headrace_runner.worker.deferral_host import WaitingRoom
from headrace_runner.worker.function_lookup import Library


def serve(descriptor: int) -> NoReturn:
    faulthandler.enable()
    for stream in (sys.stdout, sys.stderr):
        assert isinstance(stream, io.TextIOWrapper)
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    _log_to_stderr()
    channel = Channel(descriptor)
    order = channel.receive()
    if isinstance(order, ToGuest):
        BASELINE.take()
        WaitingRoom(channel).serve(order)
    elif isinstance(order, Start):
        sys.path.insert(0, order.code_dir)  # or loading each file would count as a change
        BASELINE.take()
        with BASELINE.watching_imports(order.code_dir):
            _run_attempts(order, channel)
    os._exit(0)


def _run_attempts(order: object, channel: Channel) -> None:
    library, own_pid, is_restored = Library(), os.getpid(), True
    while isinstance(order, Start):
        if is_restored:
            finished = run_attempt(order, channel, library.find, on_return=exiting.wait_for_threads)
        else:
            finished = Finished(Outcome.FAILED, needs_unused_worker=True)
        if os.getpid() != own_pid:  # the task forked, and this is the copy
            return
        exiting.flush_output()
        if order.is_last or not is_restored or exiting.has_leftovers():
            exiting.run_exit_handlers()  # before the attempt ends, and so within its timeout
            channel.send(replace(finished, is_spent=True))
            return
        channel.send(finished)
        # Only now, so that the next task of the run need not wait for it.
        for timer in (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF):
            signal.setitimer(timer, 0)
        is_restored = BASELINE.restore(library.is_as_loaded)
        order = channel.receive()
    exiting.run_exit_handlers()


def _log_to_stderr() -> None:
    """Until the task calls `basicConfig` itself, which does nothing while there is a handler."""
    configure = logging.basicConfig
    configure(level=logging.INFO, format="%(levelname)s %(name)s: %(message)s")
    ours = logging.root.handlers[:1]

    @wraps(configure)
    def replace_ours(**options: Any) -> None:
        if options and logging.root.handlers == ours:
            options["force"] = True
        configure(**options)

    logging.basicConfig = replace_ours
