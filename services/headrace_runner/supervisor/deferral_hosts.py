"""The workers that deferred attempts share. Each runs for as long as it hosts any."""

import asyncio
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from headrace_events.messages.attempts import Outcome
from headrace_events.messages.work import Checkpoint
from headrace_runner import protocol
from headrace_runner.protocol import Finished, Request, ToDeferred
from headrace_runner.supervisor.deferrals import ActiveDeferral
from headrace_runner.supervisor.worker_pool import WorkerPool
from headrace_runner.supervisor.worker_process import Launch, Worker, WorkerDied

# After a host crashes, its attempts restart in smaller hosts, until the one at fault is alone.
_SIZES = (100, 10, 1)
_SECONDS_LATE = 60  # allowed beyond a deferral's own timeout
_SECONDS_TO_END = 5
_SECONDS_TO_CANCEL_ITS_WORK = 35  # a withdrawn attempt also cancels what it was waiting for
_STARTS_AGAIN = b"The process that it shared has ended, so the wait starts again.\n"


class _Deferred(NamedTuple):
    launch: Launch
    frames: asyncio.Queue[Request | Finished | None]  # None once the host has died


class _Host:
    def __init__(self, worker: Worker, key: object) -> None:
        self.worker = worker
        self.key = key  # attempts with the same one may share it
        self.attempts: dict[int, _Deferred] = {}
        self.was_stopped = False  # to end a stuck attempt, which does not count as a crash
        self.reader = asyncio.create_task(self._read_frames())

    @property
    def is_open(self) -> bool:
        return not (self.was_stopped or self.reader.done())

    async def _read_frames(self) -> None:
        with suppress(WorkerDied):
            while isinstance(received := await self.worker.receive(), protocol.FromDeferred):
                if attempt := self.attempts.get(received.number):
                    if isinstance(received.frame, protocol.Printed):
                        attempt.launch.on_output(received.frame.data)
                    else:
                        attempt.frames.put_nowait(received.frame)
        for attempt in self.attempts.values():
            attempt.frames.put_nowait(None)

    async def run(
        self, number: int, checkpoint: Checkpoint, deferral: ActiveDeferral
    ) -> Finished | None:
        """None if the worker has died. If cancelled, it returns only once the attempt has ended."""
        start = replace(self.attempts[number].launch.start, saved_state=checkpoint.state)
        seconds = None if checkpoint.seconds is None else checkpoint.seconds + _SECONDS_LATE
        self.worker.send(ToDeferred(number, start))
        serving = asyncio.create_task(self._serve(number))
        try:
            await asyncio.wait([serving], timeout=seconds)
        finally:
            if is_cut_short := not serving.done():
                await self._end(number, serving, is_withdrawn=deferral.is_withdrawn)
        if is_cut_short:
            return Finished(Outcome.TIMED_OUT, error="The wait went on past its timeout.")
        return serving.result()

    async def _serve(self, number: int) -> Finished | None:
        attempt = self.attempts[number]
        while not isinstance(frame := await attempt.frames.get(), Finished | None):
            self.worker.send(ToDeferred(number, await attempt.launch.answer(frame)))
        return frame

    async def _end(
        self, number: int, serving: asyncio.Task[Finished | None], *, is_withdrawn: bool
    ) -> None:
        self.worker.send(ToDeferred(number, protocol.EndDeferral(is_withdrawn)))
        try:
            seconds = _SECONDS_TO_CANCEL_ITS_WORK if is_withdrawn else _SECONDS_TO_END
            await asyncio.wait([serving], timeout=seconds)
        finally:
            if not serving.done():  # a thread that blocks ends only with its process
                self.was_stopped = True
                serving.cancel()
                await self.worker.stop()


class DeferralHosts:
    def __init__(self, pool: WorkerPool) -> None:
        self._pool = pool
        self._hosts: list[_Host] = []
        self._placing = asyncio.Lock()
        self._numbers = count()

    async def run(
        self, launch: Launch, checkpoint: Checkpoint, deferral: ActiveDeferral
    ) -> Finished:
        sizes = [1] if launch.policy.isolated else list(_SIZES)
        while True:
            number = next(self._numbers)
            host = await self._place(launch, number, sizes[0])
            try:
                if finished := await host.run(number, checkpoint, deferral):
                    return finished
                if not host.was_stopped:
                    sizes.pop(0)
                if not sizes:
                    error = f"The task's process {await host.worker.stop()}."
                    return Finished(Outcome.FAILED, error=error)
                launch.on_output(_STARTS_AGAIN)
            finally:
                del host.attempts[number]
                if not host.attempts:
                    await self._close(host)

    async def _place(self, launch: Launch, number: int, size: int) -> _Host:
        bundle, preload = launch.bundle, launch.preload
        key = bundle, preload, size
        async with self._placing:
            alike = (each for each in self._hosts if each.key == key and each.is_open)
            if (host := next((each for each in alike if len(each.attempts) < size), None)) is None:
                worker = await self._pool.take(bundle, launch.environment, preload, unused=True)
                self._hosts.append(host := _Host(worker, key))
            if size == 1:  # in a shared host, raw output could be any attempt's
                host.worker.on_output = launch.on_output
            host.attempts[number] = _Deferred(launch, asyncio.Queue())
            return host

    async def _close(self, host: _Host) -> None:
        self._hosts.remove(host)
        host.reader.cancel()
        await self._pool.give_back(host.worker, reusable=False)
