"""A runner: it announces its slots, reads its inbox, and reports on each attempt that it takes."""

import asyncio
import secrets
import socket
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

import structlog

from headrace_events import topics
from headrace_events.bus.checked_reader import holds, read_checked
from headrace_events.bus.interface import LogChanged
from headrace_events.installation.installation import Installation
from headrace_events.messages.attempts import (
    AttemptEnded,
    AttemptRevoked,
    AttemptStarted,
    Outcome,
    Result,
    RollCall,
    RunnerStatus,
    SlotGiven,
    TaskAssigned,
    TaskReady,
    ValuesGiven,
)
from headrace_events.positions import Mark, mark_of
from headrace_events.records import Delivery
from headrace_events.system.aio import cancel_and_wait, monotonic, retrying, run_together
from headrace_model.errors import BadValue, NewerFormat
from headrace_runner.supervisor.attempt_log import AttemptLog
from headrace_runner.supervisor.deferrals import Deferrals
from headrace_runner.supervisor.earlier_runners import EarlierRunners
from headrace_runner.supervisor.execution import Executor
from headrace_runner.supervisor.outbox import Outbox
from headrace_runner.supervisor.task_requests import BusResponder
from headrace_runner.supervisor.task_secrets import MaskedLog

_LONGEST_BEAT_SECONDS = 2
_BEATS_PER_LEASE = 5
_CLEAN_UP_SECONDS = 30


@dataclass
class _HeldAttempt:
    """An attempt, from its assignment until its end is on the bus."""

    ready: TaskReady
    is_loading: bool  # only if it has a rate, for which the dispatcher must know when it starts
    stopped_as: Result | None = None
    timeout: asyncio.Timeout | None = None  # while it executes, and only used to cancel it

    def stop(self, result: Result) -> None:
        if self.stopped_as is None:
            self.stopped_as = result
            if self.timeout:
                self.timeout.reschedule(monotonic())


class Runner:
    def __init__(
        self,
        installation: Installation,
        idle_limit: timedelta | None = None,
        executor: type[Executor] = Executor,
    ) -> None:
        """With an `idle_limit`, it drains by itself once it has had no work for that long."""
        settings = installation.settings
        # New for each process, so that it never runs what was assigned to an earlier one.
        self.id = f"{socket.gethostname().partition('.')[0][:40]}-{secrets.token_hex(4)}"
        self._installation = installation
        self._log = structlog.get_logger().bind(service="runner", runner=self.id)
        self._inbox = installation.partition_for(topics.TASK_ASSIGNED, self.id)
        self._beat_seconds = min(
            _LONGEST_BEAT_SECONDS, settings.lease.total_seconds() / _BEATS_PER_LEASE
        )
        self._held: dict[str, _HeldAttempt] = {}
        self._earlier = EarlierRunners(installation, self._log)
        self._outbox = Outbox(
            installation,
            self._beat_seconds,
            self._status,
            self._on_reported,
            lambda status: self._earlier.forget(status.gone),
            self._is_being_refilled,
            self._log,
        )
        self._deferrals = Deferrals(self._outbox.beat_now)
        self._responder = BusResponder(installation, self.id, self._outbox.send, self._log)
        self._executor = executor(installation, self._responder, self._deferrals, self._log)
        self._attempt_tasks: set[asyncio.Task[None]] = set()
        self._beat = self._received = self._inbox_offset = 0
        self._inbox_mark: Mark | None = None
        self._reread_before = 0
        self._draining = self._has_backlog = False
        self._idle_limit = idle_limit
        self._busy_at = 0.0

    @property
    def attempt_count(self) -> int:
        return len(self._held)

    @property
    def busy_slots(self) -> int:
        return len(self._held) - len(self._deferrals.listed)

    @property
    def worker_count(self) -> int:
        return self._executor.worker_count

    @property
    def is_cut_off(self) -> bool:
        return self._outbox.announced.is_set() and self._outbox.is_cut_off

    def drain(self) -> None:
        """Take nothing new. `run` returns once what has begun is finished and reported."""
        self._draining = True
        self._deferrals.drain()
        self._outbox.beat_now()

    def abort(self) -> None:
        """Drain without waiting: what is running is killed, and counts as a failed attempt."""
        self.drain()
        for held in self._held.values():
            held.stop(Result(Outcome.LOST, error=f"The runner {self.id} was stopped."))

    async def run(self, ready: asyncio.Event) -> None:
        with ExitStack() as held:
            await self._serve(ready, self._earlier.join(self.id, held))
        self._earlier.leave()

    async def _serve(self, ready: asyncio.Event, presence: int | None) -> None:
        bus = self._installation.bus
        async with self._executor.open(presence):
            try:
                ends = await retrying(lambda: bus.ends([self._inbox]), self._log)
                self._inbox_offset = ends[self._inbox]
                await run_together(
                    self._outbox.run(),
                    retrying(self._read_inbox, self._log),
                    self._announce_then_clean_up(ready),
                    *([self._leave_when_idle(self._idle_limit)] if self._idle_limit else []),
                )
            finally:
                await cancel_and_wait(*self._attempt_tasks)

    async def _announce_then_clean_up(self, ready: asyncio.Event) -> None:
        await self._outbox.announced.wait()
        settings = self._installation.settings
        self._log.info("serving", slots=settings.slots, queues=list(settings.queues))
        ready.set()
        await self._earlier.watch(self._outbox.beat_now)
        while True:
            await asyncio.sleep(_CLEAN_UP_SECONDS)
            self._executor.clean_up({held.ready.bundle.digest for held in self._held.values()})

    async def _leave_when_idle(self, limit: timedelta) -> None:
        await self._outbox.announced.wait()
        self._busy_at, seconds = monotonic(), limit.total_seconds()
        while (left := seconds if self._held else self._busy_at + seconds - monotonic()) > 0:
            await asyncio.sleep(left)
        self._log.info("leaving, as there is no work")
        self.drain()
        await asyncio.Future()  # the outbox ends the run, after its last heartbeat

    async def _read_inbox(self) -> None:
        """An inbox that has changed is read from its start. Sequence numbers tell what is new."""
        try:
            await self._read_inbox_on()
        except LogChanged:
            self._reread_before = max(self._reread_before, self._inbox_offset)
            self._inbox_offset, self._inbox_mark = 0, None
            raise

    async def _read_inbox_on(self) -> None:
        bus, inbox = self._installation.bus, self._inbox
        if self._inbox_mark and not await holds(bus, inbox, self._inbox_mark):
            raise LogChanged(inbox)
        async with read_checked(
            bus, {inbox: self._inbox_offset}, {inbox: self._inbox_mark}
        ) as reader:
            while True:
                batch = await reader.read(self._beat_seconds)
                if batch and self._outbox.take_was_cut_off():
                    # We may have been declared lost, so read on to any revocations first.
                    async for more in reader.until(await bus.ends([self._inbox])):
                        batch += more
                for delivery in batch:
                    if delivery.key == self.id.encode():
                        self._on_delivery(delivery)
                self._inbox_offset = reader.positions[self._inbox]
                self._inbox_mark = mark_of(batch[-1]) if batch else self._inbox_mark

    def _on_delivery(self, delivery: Delivery) -> None:
        try:
            message = self._installation.decode(delivery)
        except (NewerFormat, BadValue) as error:
            self._log.error("draining, to leave this work to another runner", error=str(error))
            self.drain()
            return
        is_reread = delivery.offset < self._reread_before
        match message:
            case TaskAssigned(_, sequence) if is_reread and sequence <= self._received:
                pass
            case TaskAssigned(_, sequence, ready, has_backlog) if not self._draining:
                self._received, self._has_backlog = sequence, has_backlog
                self._held[ready.attempt.id] = held = _HeldAttempt(ready, ready.has_rate)
                task = asyncio.create_task(self._run_attempt(held))
                self._attempt_tasks.add(task)
                task.add_done_callback(self._attempt_tasks.discard)
            case AttemptRevoked(_, attempt_id, is_withdrawn) if attempt_id in self._held:
                if is_withdrawn:
                    self._deferrals.note_withdrawn(attempt_id)
                self._held[attempt_id].stop(Result(Outcome.CANCELLED))
            case SlotGiven(_, attempt_id):
                self._deferrals.give_slot(attempt_id)
            case RollCall():
                self._outbox.beat_now()
            case ValuesGiven():
                self._responder.on_reply(message)

    async def _run_attempt(self, held: _HeldAttempt) -> None:
        ready = held.ready
        output = MaskedLog(lambda: AttemptLog(ready, self._outbox.send), self._responder.secrets)
        about = {"run_id": ready.attempt.run_id, "task": ready.task, "attempt": ready.number}
        if (result := held.stopped_as) is None:
            self._log.debug("attempt started", **about)
            self._outbox.send(AttemptStarted(ready.attempt, self._installation.now(), self.id))
            result = await self._execute(held, output)
        from_outside = result.outcome in (Outcome.TIMED_OUT, Outcome.LOST)
        output.close(result.error if from_outside else None)
        self._log.debug("attempt ended", outcome=result.outcome, **about)
        self._outbox.send(AttemptEnded(ready.attempt, self._installation.now(), result))

    async def _execute(self, held: _HeldAttempt, output: MaskedLog) -> Result:
        try:
            async with asyncio.timeout(None) as held.timeout:
                return await self._executor.execute(
                    held.ready, output, partial(self._on_loaded, held)
                )
        except BadValue as problem:
            return Result(Outcome.FAILED, error=str(problem), retryable=False)
        except Exception as error:  # a full disk, say: this attempt fails, and the runner goes on
            why = f"The runner could not run the task: {error!r}"
            return held.stopped_as or Result(Outcome.FAILED, error=why)
        finally:
            held.timeout = None

    def _on_loaded(self, held: _HeldAttempt) -> None:
        if held.is_loading:
            held.is_loading = False
            self._outbox.beat_now()

    def _is_being_refilled(self) -> bool:
        """Whether it has freed slots that queued tasks are about to take."""
        return self._has_backlog and self.busy_slots < self._installation.settings.slots

    def _on_reported(self, attempt_id: str) -> None:
        del self._held[attempt_id]
        self._busy_at = monotonic()

    def _status(self, ended: Collection[str]) -> RunnerStatus:
        self._beat += 1
        settings = self._installation.settings
        return RunnerStatus(
            runner=self.id,
            beat=self._beat,
            beat_seconds=self._beat_seconds,
            host=socket.gethostname(),
            slots=settings.slots,
            queues=settings.queues,
            inbox_offset=self._inbox_offset,
            received=self._received,
            attempts=tuple(each for each in self._held if each not in ended),
            draining=self._draining,
            waits=tuple(self._deferrals.listed.values()),
            loading=tuple(id for id, it in self._held.items() if it.is_loading and id not in ended),
            gone=self._earlier.gone,
        )
