"""Cleans up what would outlive a task's process: a query, a container, half a file."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def unless_finished(clean_up: Callable[[], object]) -> Iterator[None]:
    """Call `clean_up` if the block raises, or if a timeout or a cancel ends the attempt in it.

    A runner ends an attempt with SIGTERM, and two seconds later with SIGKILL.
    """

    def try_to_clean_up() -> None:
        try:
            clean_up()
        except Exception as error:
            print(f"Could not clean up: {error}", file=sys.stderr, flush=True)

    def on_sigterm(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        try:
            try_to_clean_up()
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)

    # `headrace.testing` may be called in a thread, which cannot take signals.
    takes_signals = threading.current_thread() is threading.main_thread()
    before = signal.signal(signal.SIGTERM, on_sigterm) if takes_signals else None
    try:
        yield
    except BaseException:
        try_to_clean_up()
        raise
    finally:
        if before is not None:
            signal.signal(signal.SIGTERM, before)
