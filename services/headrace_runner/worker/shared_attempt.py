"""An attempt of a shared task, which runs on its worker's event loop beside the others."""

import asyncio
from collections.abc import Callable
from contextvars import copy_context

import msgspec

from headrace.execution.call import Call
from headrace.execution.context import run_in_this_context
from headrace.kinds import python
from headrace_events.messages.attempts import Outcome
from headrace_runner.protocol import Finished, FromAttempt, Loaded, Printed, Reply, Start, Stop
from headrace_runner.worker.attempt import FindCode, completed, context_for_task, failed, prepare
from headrace_runner.worker.attempt_requests import AttemptRequests
from headrace_runner.worker.belongings import Belongings
from headrace_runner.worker.cached_call import CachedCall

_STOPPED = Finished(Outcome.CANCELLED)


class _Uncancellable(asyncio.Task[None]):
    """A task's code may cancel all the tasks that it finds on the loop."""

    def cancel(self, msg: object = None) -> bool:
        return False


class SharedAttempt:
    def __init__(
        self, start: Start, send: Callable[[FromAttempt], None], loop: asyncio.AbstractEventLoop
    ) -> None:
        self._start = start
        self._send = send
        self._loop = loop
        self._requests = AttemptRequests(send)
        self._belongings = Belongings(loop, lambda data: send(Printed(data)))
        self._variables = copy_context()

    def tell(self, frame: Reply | Stop) -> None:
        if isinstance(frame, Reply):
            self._requests.replies.put(frame)
        else:
            self._belongings.stop()

    def begin(self, find_code: FindCode) -> None:
        self._variables.run(self._load, find_code)

    def _load(self, find_code: FindCode) -> None:
        """What the file starts as it is imported belongs to no attempt."""
        try:
            call = prepare(self._start, self._requests.ask, find_code)
        except BaseException as error:
            self._requests.finish(failed(error, self._start, None))
        else:
            self._ending = _Uncancellable(self._run_to_end(call), loop=self._loop)

    async def _run_to_end(self, call: Call) -> None:
        finished = _STOPPED
        try:
            if not self._belongings.is_stopping:
                finished = await self._belongings.start(self._call(call))
        except asyncio.CancelledError:
            if not self._belongings.is_stopping:
                finished = Finished(Outcome.FAILED, error="Another task cancelled the task.")
        except Exception as error:  # with no file left to open, even a traceback may fail
            finished = Finished(Outcome.FAILED, error=f"The task failed: {type(error).__name__}")
        await self._belongings.end()
        self._requests.finish(finished)

    async def _call(self, call: Call) -> Finished:
        run_in_this_context(context_for_task(call))
        self._send(Loaded())
        try:
            if isinstance(call, CachedCall) and (reused := await asyncio.to_thread(call.reuse)):
                return reused
            completion = await python.execute_shared(call)
            if isinstance(call, CachedCall) or _may_hold_table(completion.result):
                return await asyncio.to_thread(completed, completion, call)
            return completed(completion, call)
        except BaseException as error:
            is_cancel = isinstance(error, asyncio.CancelledError | GeneratorExit)
            if is_cancel and self._belongings.is_stopping:
                return _STOPPED
            return failed(error, self._start, call)


def _may_hold_table(result: object) -> bool:
    """Storing one would block the loop, while a thread would slow all other results."""
    try:
        msgspec.json.encode(result)
    except Exception:
        return True
    return False
