"""An event loop on simulated time, in which a process can be stopped and continued."""

import asyncio
import contextvars
import heapq
from datetime import UTC, datetime, timedelta
from itertools import count

EPOCH = datetime(2026, 3, 1, 12, 0, tzinfo=UTC)
_PROCESS = contextvars.ContextVar("process", default=None)
_OUTSIDE = contextvars.Context()


def seconds():
    return asyncio.get_running_loop().time()


def moment(offset=0.0):
    """What the clocks show."""
    return EPOCH + timedelta(seconds=seconds() + offset + asyncio.get_running_loop().clock_error)


def without_jumps(time):
    """When a recent time really was. Clocks are only ever wrong by whole hours."""
    hours = round(((time - EPOCH).total_seconds() - seconds()) / 3600)
    return time - timedelta(hours=hours)


def later(delay, callback, *arguments):
    """In the world outside: no process's pause or death holds it up."""
    return asyncio.get_running_loop().call_later(delay, callback, *arguments, context=_OUTSIDE)


class Process:
    def __init__(self, name):
        self.name = name
        self.is_dead = self.is_cut_off = False
        self.has_had_a_fault = False  # of its own, as opposed to the bus's
        self.refused_topics = set()
        self.reads_from = 0  # the second before which its reads hang
        self.parked = None

    def start(self, work):
        context = contextvars.Context()
        context.run(_PROCESS.set, self)
        self.task = asyncio.get_running_loop().create_task(work, context=context)

    @property
    def is_silent(self):
        return self.is_dead or self.is_cut_off or self.parked is not None

    def pause(self):
        self.parked = []

    def resume(self):
        parked, self.parked = self.parked or [], None
        asyncio.get_running_loop()._ready.extend(parked)

    def kill(self):
        """Its coroutines unwind, but the bus hears nothing more from it."""
        self.is_dead = True
        self.resume()
        self.task.cancel()


class Call:
    """Stands in for both of asyncio's handles, at a fraction of their cost."""

    __slots__ = ("arguments", "callback", "context")

    def __init__(self, callback, arguments, context):
        self.callback, self.arguments = callback, arguments
        self.context = contextvars.copy_context() if context is None else context

    def cancel(self):
        self.callback = None


class SimulatedLoop(asyncio.BaseEventLoop):
    """Time jumps to the next timer whenever nothing is ready to run."""

    def __init__(self):
        super().__init__()
        self.clock_error = 0  # in seconds, on every machine
        self._now = 0.0
        self._timers = []
        self._order = count()

    def time(self):
        return self._now

    def call_soon(self, callback, *arguments, context=None):
        self._ready.append(call := Call(callback, arguments, context))
        return call

    call_soon_threadsafe = call_soon  # by which an abandoned generator is closed

    def call_later(self, delay, callback, *arguments, context=None):
        call = Call(callback, arguments, context)
        heapq.heappush(self._timers, (self._now + delay, next(self._order), call))
        return call

    def call_at(self, when, callback, *arguments, context=None):
        return self.call_later(when - self._now, callback, *arguments, context=context)

    def _run_once(self):
        ready, timers = self._ready, self._timers
        while not self._stopping:
            # Never by nothing, so that code which polls the clock gets somewhere.
            self._now = max(self._now + 1e-6, 0 if ready else timers[0][0])
            while timers and timers[0][0] <= self._now:
                ready.append(heapq.heappop(timers)[2])
            for _ in range(len(ready)):
                if (call := ready.popleft()).callback:
                    process = call.context.get(_PROCESS)
                    if process and process.parked is not None:
                        process.parked.append(call)
                    else:
                        call.context.run(call.callback, *call.arguments)
