"""Follows one attempt in a worker: answers its requests, times it, and learns how it ends."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import timedelta
from functools import partial
from typing import NamedTuple

from headrace.environments.store import Environment
from headrace_events.messages.attempts import Outcome
from headrace_model.durations import describe_duration
from headrace_model.policy import Policy
from headrace_runner.protocol import Finished, Loaded, Reply, Request, Start
from headrace_runner.supervisor.timeout import Countdown

_LOAD_TIMEOUT = timedelta(minutes=10)


class Launch(NamedTuple):
    """All that it takes to start an attempt in a worker, and to serve it there."""

    start: Start
    policy: Policy
    bundle: str
    environment: Environment
    preload: str | None
    answer: Callable[[Request], Awaitable[Reply]]
    on_output: Callable[[bytes], None]
    on_loaded: Callable[[], None]


class Supervision:
    """`outcome` is None if the worker has died. After a timeout, the code is still running."""

    def __init__(self, launch: Launch, send: Callable[[Start | Reply], None]) -> None:
        self.launch = launch
        self.outcome: asyncio.Future[Finished | None] = asyncio.get_running_loop().create_future()
        self.has_loaded = False
        self._send = send
        self._countdown: Countdown | None = None
        self._answering: asyncio.Task[None] | None = None  # an attempt asks one thing at a time

    def begin(self, start: Start) -> None:
        self._send(start)
        if start.reports_loaded:
            self._allow(_LOAD_TIMEOUT, "Loading the code")

    def on_frame(self, frame: Loaded | Request | Finished | None) -> None:
        if frame is None or isinstance(frame, Finished):
            self.end(frame)
        elif isinstance(frame, Loaded):
            self.has_loaded = True
            self.launch.on_loaded()
            self._allow(self.launch.policy.timeout, "The attempt")
        else:
            self._answering = asyncio.create_task(self._answer(frame))

    def end(self, outcome: Finished | None) -> None:
        if not self.outcome.done():
            self.outcome.set_result(outcome)

    def close(self) -> None:
        if self._countdown:
            self._countdown.cancel()
        if self._answering:
            self._answering.cancel()

    async def _answer(self, request: Request) -> None:
        try:
            self._send(await self.launch.answer(request))
        except Exception as error:
            if not self.outcome.done():
                self.outcome.set_exception(error)
            if self.launch.policy.shared:  # until it has a reply, its whole worker may wait
                self._send(Reply(error="The runner could not answer."))

    def _allow(self, limit: timedelta | None, doing: str) -> None:
        if self._countdown:
            self._countdown.cancel()
        if limit:
            self._countdown = Countdown(
                limit.total_seconds(),
                partial(self._time_out, limit, doing),
                is_coarse=self.launch.policy.shared,
            )

    def _time_out(self, limit: timedelta, doing: str) -> None:
        error = f"{doing} timed out after {describe_duration(limit)}."
        self.end(Finished(Outcome.TIMED_OUT, error=error, worker_exits=True))
