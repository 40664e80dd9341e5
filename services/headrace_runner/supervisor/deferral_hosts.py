"""The workers that attempts share while they only wait. Each is open for as long as it has any."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count

from headrace.environments.store import Environment
from headrace_events.messages.attempts import Outcome, TaskReady
from headrace_runner import protocol
from headrace_runner.protocol import Dismiss, Finished, Printed, Question, Reply, Start, ToGuest
from headrace_runner.supervisor.deferrals import Stay
from headrace_runner.supervisor.worker_pool import WorkerPool
from headrace_runner.supervisor.worker_process import Worker, WorkerDied

# After a crash a room's guests meet in smaller ones, until the one that caused it is alone.
_SIZES = (100, 10, 1)
_SECONDS_LATE = 60  # after its own timeout
_SECONDS_TO_LEAVE = 5
_SECONDS_TO_STOP_ITS_JOB = 35
_STARTS_AGAIN = b"The process that it shared has ended, so the wait starts again.\n"


@dataclass
class Guest:
    ready: TaskReady
    start: Start
    environment: Environment
    preload: str | None
    seconds: float | None  # after which it is to end its wait by itself
    answer: Callable[[Question], Awaitable[Reply]]
    on_output: Callable[[bytes], None]
    heard: asyncio.Queue[Question | Finished | None] = field(default_factory=asyncio.Queue)


class _Room:
    def __init__(self, worker: Worker, purpose: object) -> None:
        self.worker = worker
        self.purpose = purpose
        self.guests: dict[int, Guest] = {}
        self.was_cleared = False  # to be rid of a guest, which is no crash
        self.listening = asyncio.create_task(self._listen())

    @property
    def is_open(self) -> bool:
        return not (self.was_cleared or self.listening.done())

    async def _listen(self) -> None:
        with suppress(WorkerDied):
            while isinstance(said := await self.worker.receive(), protocol.FromGuest):
                if guest := self.guests.get(said.guest):
                    if isinstance(said.frame, Printed):
                        guest.on_output(said.frame.data)
                    else:
                        guest.heard.put_nowait(said.frame)
        for guest in self.guests.values():
            guest.heard.put_nowait(None)

    async def host(self, number: int, stay: Stay) -> Finished | None:
        """None if the worker has gone. If cancelled, it returns only once the guest has."""
        seconds = self.guests[number].seconds
        self.worker.send(ToGuest(number, self.guests[number].start))
        talk = asyncio.create_task(self._talk_to(number))
        try:
            await asyncio.wait([talk], timeout=None if seconds is None else seconds + _SECONDS_LATE)
        finally:
            if is_cut_short := not talk.done():
                await self._dismiss(number, talk, is_withdrawn=stay.is_withdrawn)
        if is_cut_short:
            return Finished(Outcome.TIMED_OUT, error="The wait went on past its timeout.")
        return talk.result()

    async def _talk_to(self, number: int) -> Finished | None:
        guest = self.guests[number]
        while not isinstance(frame := await guest.heard.get(), Finished | None):
            self.worker.send(ToGuest(number, await guest.answer(frame)))
        return frame

    async def _dismiss(
        self, number: int, talk: asyncio.Task[Finished | None], *, is_withdrawn: bool
    ) -> None:
        self.worker.send(ToGuest(number, Dismiss(is_withdrawn)))
        try:
            seconds = _SECONDS_TO_STOP_ITS_JOB if is_withdrawn else _SECONDS_TO_LEAVE
            await asyncio.wait([talk], timeout=seconds)
        finally:
            if not talk.done():  # a thread that blocks ends only with its process
                self.was_cleared = True
                talk.cancel()
                await self.worker.stop()


class WaitingRooms:
    def __init__(self, pool: WorkerPool) -> None:
        self._pool = pool
        self._rooms: list[_Room] = []
        self._opening = asyncio.Lock()
        self._numbers = count()

    async def host(self, guest: Guest, stay: Stay) -> Finished:
        sizes = [1] if guest.start.is_last else list(_SIZES)
        while True:
            number = next(self._numbers)
            room = await self._admit(guest, number, sizes[0])
            try:
                if finished := await room.host(number, stay):
                    return finished
                if not room.was_cleared:
                    sizes.pop(0)
                if not sizes:
                    error = f"The task's process {await room.worker.stop()}."
                    return Finished(Outcome.FAILED, error=error)
                guest.on_output(_STARTS_AGAIN)
            finally:
                del room.guests[number]
                if not room.guests:
                    await self._close(room)

    async def _admit(self, guest: Guest, number: int, size: int) -> _Room:
        bundle, environment = guest.ready.bundle.digest, guest.environment
        purpose = bundle, guest.preload, size
        async with self._opening:
            alike = (each for each in self._rooms if each.purpose == purpose and each.is_open)
            if (room := next((each for each in alike if len(each.guests) < size), None)) is None:
                worker = await self._pool.take(bundle, environment, guest.preload, unused=True)
                self._rooms.append(room := _Room(worker, purpose))
            if size == 1:  # otherwise nobody can tell whose it is
                room.worker.on_output = guest.on_output
            room.guests[number] = guest
            return room

    async def _close(self, room: _Room) -> None:
        self._rooms.remove(room)
        room.listening.cancel()
        await self._pool.give_back(room.worker, reusable=False)
