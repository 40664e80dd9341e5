"""An event loop on simulated time, in which a process can be stopped and continued."""

import asyncio
import contextvars
from datetime import UTC, datetime, timedelta

EPOCH = datetime(2026, 3, 1, 12, 0, tzinfo=UTC)
_PROCESS = contextvars.ContextVar("process", default=None)


def seconds():
    return asyncio.get_running_loop().time()


def moment(offset=0.0):
    return EPOCH + timedelta(seconds=seconds() + offset)


def later(delay, callback, *arguments):
    """In the world outside: no process's pause or death holds it up."""
    loop = asyncio.get_running_loop()
    return loop.call_later(delay, callback, *arguments, context=contextvars.Context())


class Process:
    def __init__(self, name):
        self.name = name
        self.is_dead = self.is_cut_off = False
        self.has_had_a_fault = False  # of its own, as opposed to the bus's
        self.refused_topics = set()
        self._parked = None

    def start(self, work):
        context = contextvars.Context()
        context.run(_PROCESS.set, self)
        self.task = asyncio.get_running_loop().create_task(work, context=context)

    @property
    def is_silent(self):
        return self.is_dead or self.is_cut_off or self._parked is not None

    def pause(self):
        self._parked = []

    def resume(self):
        parked, self._parked = self._parked or [], None
        for callback, arguments, context in parked:
            asyncio.get_running_loop().call_soon(callback, *arguments, context=context)

    def kill(self):
        """Its coroutines unwind, but the bus hears nothing more from it."""
        self.is_dead = True
        self.resume()
        self.task.cancel()

    def run_or_park(self, callback, arguments, context):
        if self._parked is None:
            callback(*arguments)
        else:
            self._parked.append((callback, arguments, context))


class SimulatedLoop(asyncio.BaseEventLoop):
    """Time jumps to the next timer whenever nothing is ready to run."""

    def __init__(self):
        super().__init__()
        self._now = 0.0
        self._selector = self

    def time(self):
        return self._now

    def select(self, timeout):
        assert timeout is not None, "everything waits, and for nothing"
        # Never zero, so that code which polls the clock gets somewhere.
        self._now += max(timeout, 1e-6)

    def call_soon(self, callback, *arguments, context=None):
        context = contextvars.copy_context() if context is None else context
        if process := context.get(_PROCESS):
            callback, arguments = process.run_or_park, (callback, arguments, context)
        return super().call_soon(callback, *arguments, context=context)

    def _process_events(self, events):
        pass

    def _write_to_self(self):
        pass
