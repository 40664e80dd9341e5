"""What a shared task has started: asyncio tasks, threads and processes. All end with its attempt.

A context variable says whose code is running, and whatever that code starts inherits it.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from functools import partial
from typing import Any, TypeVar

from headrace_runner.worker import exiting, process_starts
from headrace_runner.worker.attempt_processes import AttemptProcesses
from headrace_runner.worker.reaper import GRACE_SECONDS

_T = TypeVar("_T")

_THREADS = 64  # for `asyncio.to_thread` and name look-ups, of all attempts together
_THREAD_NAME = "headrace-shared"
_LONGEST_PAUSE_SECONDS = 0.25
_SECONDS_BEFORE_NOTICE = 1

_owner = ContextVar["Belongings | None"]("owner", default=None)
_never_resumed: list[object] = []  # kept, as collecting a coroutine would run it once more


class Belongings:
    def __init__(self, loop: asyncio.AbstractEventLoop, log: Callable[[bytes], None]) -> None:
        self.log = log
        self.tasks: set[asyncio.Task[Any]] = set()
        self.calls: set[Future[Any]] = set()  # in thread pools
        self.threads: set[threading.Thread] = set()  # but not daemons, which Python never waits for
        self.processes = AttemptProcesses(log)
        self.is_stopping = self.has_ended = False
        self._loop = loop
        self._grace_ends: float | None = None

    @property
    def is_overdue(self) -> bool:
        """Whether its tasks were cancelled, and have had their time to clean up."""
        return self._grace_ends is not None and time.monotonic() >= self._grace_ends

    def start(self, coroutine: Coroutine[Any, Any, _T]) -> asyncio.Task[_T]:
        (variables := copy_context()).run(_owner.set, self)
        self._first = self._loop.create_task(coroutine, context=variables)
        return self._first

    def stop(self) -> None:
        """From any thread."""
        self.is_stopping = True
        self._grace_ends = self._grace_ends or time.monotonic() + GRACE_SECONDS
        self._loop.call_soon_threadsafe(self._stop)

    def _stop(self) -> None:
        if self.tasks:
            # The loop may have been busy. The first task is left to cancel those that it started.
            self._grace_ends = time.monotonic() + GRACE_SECONDS
            self._first.cancel()
            self._loop.call_later(GRACE_SECONDS, self._cancel_tasks)

    def _cancel_tasks(self) -> None:
        for task in list(self.tasks):
            task.cancel()

    async def end(self) -> None:
        """Returns once nothing is left, which is never if a thread goes on."""
        pause, notice_at = 0.001, time.monotonic() + _SECONDS_BEFORE_NOTICE
        while True:
            await self._end_tasks()
            has_processes = self.processes.kill()
            calls = [each for each in list(self.calls) if not (each.cancel() or each.done())]
            threads = [each for each in list(self.threads) if each.is_alive()]
            if not (has_processes or calls or threads):
                break
            if (calls or threads) and time.monotonic() > notice_at:
                self.log(b"The task's function has ended. Waiting for a thread that it started.\n")
                notice_at = float("inf")
            await asyncio.sleep(pause := min(2 * pause, _LONGEST_PAUSE_SECONDS))
        self.has_ended = True

    async def _end_tasks(self) -> None:
        while tasks := [each for each in list(self.tasks) if not each.done()]:
            self._grace_ends = self._grace_ends or time.monotonic() + GRACE_SECONDS
            self._cancel_tasks()
            await asyncio.wait(tasks, timeout=max(self._grace_ends - time.monotonic(), 0.01))


class Owned(Coroutine[Any, Any, Any]):
    """A task's coroutine. Once its attempt is overdue it is closed, whatever it catches."""

    __slots__ = ("_coroutine", "owner", "steps")

    def __init__(self, coroutine: Any, owner: Belongings) -> None:
        self._coroutine = coroutine
        self.owner = owner
        self.steps = 0

    def send(self, value: Any) -> Any:
        return self.step(self._coroutine.send, value)

    def throw(self, *error: Any) -> Any:
        return self.step(self._coroutine.throw, *error)

    def step(self, resume: Callable[..., Any], *given: Any) -> Any:
        self.steps += 1
        if not self.owner.is_overdue:
            return resume(*given)
        _never_resumed.append(self._coroutine)
        with suppress(BaseException):
            self._coroutine.close()  # which runs its `finally` blocks, up to their first wait
            _never_resumed.pop()
        raise asyncio.CancelledError

    def close(self) -> None:
        self._coroutine.close()

    def __await__(self) -> Generator[Any, None, Any]:
        return self._coroutine.__await__()  # type: ignore[no-any-return]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._coroutine, name)


def has_strays() -> bool:
    """With no attempt running, whether any has left a thread or process of which we lost track."""
    others = (each for each in exiting.threads_of_task() if not each.name.startswith(_THREAD_NAME))
    return bool(_never_resumed) or any(others) or exiting.has_children()


def track(loop: asyncio.AbstractEventLoop) -> None:
    loop.set_task_factory(_create_task)
    loop.set_default_executor(ThreadPoolExecutor(_THREADS, _THREAD_NAME))
    _track_threads()
    process_starts.track(lambda: owner.processes if (owner := _current_owner()) else None)


def _current_owner(variables: Context | None = None) -> Belongings | None:
    owner = _owner.get() if variables is None else variables.get(_owner)
    return None if owner is None or owner.has_ended else owner


def _create_task(loop: asyncio.AbstractEventLoop, coro: Any, **options: Any) -> asyncio.Task[Any]:
    if not (asyncio.iscoroutine(coro) and (owner := _current_owner(options.get("context")))):
        return asyncio.Task(coro, loop=loop, **options)
    owner.tasks.add(task := asyncio.Task(Owned(coro, owner), loop=loop, **options))
    task.add_done_callback(owner.tasks.discard)
    return task


def _track_threads() -> None:
    """A thread inherits the context, so that its output and requests count as the attempt's."""
    start, submit = threading.Thread.start, ThreadPoolExecutor.submit

    def start_in_context(thread: Any) -> None:
        thread.run = partial(copy_context().run, thread.run)
        start(thread)
        if not thread.daemon and (owner := _current_owner()):
            owner.threads.add(thread)

    def submit_in_context(pool: Any, /, *call: Any, **named: Any) -> Any:
        """The call is the attempt's. The pool's threads are not, as they serve others too."""
        future: Future[Any] = Context().run(submit, pool, copy_context().run, *call, **named)
        if owner := _current_owner():
            owner.calls.add(future)
            future.add_done_callback(owner.calls.discard)
        return future

    ThreadPoolExecutor.submit = submit_in_context  # type: ignore[method-assign]
    threading.Thread.start = start_in_context  # type: ignore[method-assign,assignment]
