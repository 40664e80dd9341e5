"""A runner: it announces its slots, reads its inbox, and claims, runs and reports attempts."""

import asyncio
import secrets
import socket
from collections.abc import Collection, Sequence
from contextlib import ExitStack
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
    SharedRevoked,
    SlotGiven,
    SuccessorReturned,
    TaskAssigned,
    ValuesGiven,
)
from headrace_events.messages.base import Message
from headrace_events.positions import Mark, mark_of
from headrace_events.records import Delivery
from headrace_events.system.aio import cancel_and_wait, monotonic, retrying, run_together
from headrace_model.errors import BadValue, NewerFormat, Unreachable
from headrace_runner.supervisor.assignments import Assignment, Assignments
from headrace_runner.supervisor.attempt_log import AttemptLog
from headrace_runner.supervisor.deferrals import Deferrals
from headrace_runner.supervisor.earlier_runners import EarlierRunners
from headrace_runner.supervisor.execution import Executor
from headrace_runner.supervisor.outbox import Outbox
from headrace_runner.supervisor.task_requests import BusResponder
from headrace_runner.supervisor.task_secrets import MaskedLog
from headrace_runner.supervisor.write_offs import WriteOffs

_LONGEST_BEAT_SECONDS = 2
_BEATS_PER_LEASE = 5
_CLEAN_UP_SECONDS = 30
_SHARED_ENDS_PER_BEAT = 200
_PAUSE_AFTER_FAILED_CHECK = 0.5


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
        self._held = Assignments(settings.slots)
        self._write_offs = WriteOffs(installation.bus, self.id)
        self._earlier = EarlierRunners(installation, self._log)
        self._outbox = Outbox(installation, self._beat_seconds, self, self._log)
        self._deferrals = Deferrals(self._on_deferral)
        self._responder = BusResponder(installation, self.id, self._outbox.send, self._log)
        self._executor = executor(installation, self._responder, self._deferrals, self._log)
        self._attempt_tasks: set[asyncio.Task[None]] = set()
        self._beat = self._last_assigned = self._inbox_offset = self._shared_ends = 0
        self._inbox_mark: Mark | None = None
        self._reread_before = 0
        self._draining = False
        self._lapse_timer: asyncio.TimerHandle | None = None
        self._host = socket.gethostname()
        self._idle_limit = idle_limit
        self._busy_at = 0.0

    @property
    def attempt_count(self) -> int:
        return len(self._held)

    @property
    def busy_slots(self) -> int:
        return len(self._held.unshared) - len(self._deferrals.listed)

    @property
    def worker_count(self) -> int:
        return self._executor.worker_count

    @property
    def is_cut_off(self) -> bool:
        return self._outbox.announced.is_set() and self._outbox.is_cut_off

    def drain(self) -> None:
        """Take nothing new. `run` returns once what has begun is finished and reported."""
        self._draining = True
        self._held.reserved.clear()  # the dispatcher takes back all that is unclaimed
        self._deferrals.drain()
        self._outbox.beat_now()

    def abort(self) -> None:
        """Drain without waiting: what is running is killed, and counts as a failed attempt."""
        self.drain()
        for held in self._held:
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
            self._executor.clean_up({held.ready.bundle.digest for held in self._held})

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
                for delivery in batch:
                    if delivery.key == self.id.encode():
                        self._on_delivery(delivery)
                self._use_reservations()
                self._inbox_offset = reader.positions[self._inbox]
                self._inbox_mark = mark_of(batch[-1]) if batch else self._inbox_mark

    def _on_delivery(self, delivery: Delivery) -> None:
        try:
            messages = self._installation.decode_all(delivery)
        except (NewerFormat, BadValue) as error:
            self._log.error("draining, to leave this work to another runner", error=str(error))
            self.drain()
            return
        for message in messages:
            self._on_message(message, is_reread=delivery.offset < self._reread_before)

    def _on_message(self, message: Message, *, is_reread: bool) -> None:
        match message:
            case TaskAssigned(_, sequence) if is_reread and sequence <= self._last_assigned:
                pass
            case TaskAssigned(_, sequence) if not self._draining:
                self._last_assigned = sequence
                self._held.reserved.append(Assignment(message, monotonic()))
            case AttemptRevoked(_, attempt_id, is_withdrawn):
                if is_withdrawn:
                    self._deferrals.note_withdrawn(attempt_id)
                self._held.revoke(attempt_id, is_withdrawn=is_withdrawn)
            case SharedRevoked(_, sequences):
                self._held.revoke_shared(set(sequences))
            case SlotGiven(_, attempt_id):
                self._deferrals.give_slot(attempt_id)
            case RollCall():
                self._outbox.beat_now()
            case ValuesGiven():
                self._responder.on_reply(message)

    def _on_deferral(self) -> None:
        self._outbox.beat_now()
        self._use_reservations()

    def _use_reservations(self) -> None:
        """Have those claimed that can be, and return those that have waited too long."""
        freed = len(self._deferrals.listed)
        if self._held.can_claim(freed):
            self._outbox.report_now()
        if not self._lapse_timer and (due := self._held.lapse(freed, monotonic())):
            self._lapse_timer = asyncio.get_running_loop().call_at(due, self._on_lapse_timer)
        if self._held.returned:
            self._outbox.beat_now()

    def _on_lapse_timer(self) -> None:
        self._lapse_timer = None
        self._use_reservations()

    def claim(self, ended: Collection[Assignment]) -> list[Assignment]:
        over = sum(not (each.is_going_on or each.ready.is_shared) for each in ended)
        return self._held.claim(len(self._deferrals.listed) + over, monotonic())

    def on_claim_failed(self, claimed: Collection[Assignment]) -> None:
        """Let other runners have them, as this one may not get through for a long time."""
        self._held.give_back(claimed)
        self._use_reservations()

    def on_status_stored(self, status: RunnerStatus, offset: int) -> None:
        self._write_offs.note_status(offset)
        self._held.returned.difference_update(status.returned)
        if status.gone:
            self._earlier.forget(status.gone)

    async def on_reported(
        self, ended: Sequence[Assignment], claimed: Sequence[Assignment], offset: int
    ) -> None:
        self._release([each for each in ended if not each.is_going_on])
        if claimed := [*(each for each in ended if each.is_going_on), *claimed]:
            is_void = await self._may_be_void(offset, min(each.assigned.since for each in claimed))
            for each in claimed:
                each.is_going_on = False
                if is_void or each.stopped_as:
                    self._give_back(each)
                else:
                    task = asyncio.create_task(self._run_attempt(each))
                    self._attempt_tasks.add(task)
                    task.add_done_callback(self._attempt_tasks.discard)
        self._use_reservations()

    def _release(self, over: Sequence[Assignment]) -> None:
        self._held.release(over)
        for each in over:
            self._busy_at = monotonic()
            if each.ready.is_shared:  # only a heartbeat tells the dispatcher that it is over
                self._shared_ends += 1
                if each.ready.limits or self._shared_ends >= _SHARED_ENDS_PER_BEAT:
                    self._outbox.beat_now()

    async def _may_be_void(self, claim: int, since: int) -> bool:
        try:
            return await self._write_offs.may_precede(claim, since)
        except Unreachable as error:
            self._log.warning("returning work, as its claim cannot be checked", error=str(error))
            await asyncio.sleep(_PAUSE_AFTER_FAILED_CHECK)
            return True

    def _give_back(self, held: Assignment) -> None:
        if held.is_at_successor:
            self._outbox.send(SuccessorReturned(held.assigned.ready.attempt), held)
        else:
            self._held.give_back([held])

    async def _run_attempt(self, held: Assignment) -> None:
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
        self._held.note_end(held, now := monotonic())
        held.is_going_on = not self._draining and held.go_on(result, now)
        time = self._installation.now()
        self._outbox.send(AttemptEnded(ready.attempt, time, result, None, held.is_going_on), held)

    async def _execute(self, held: Assignment, output: MaskedLog) -> Result:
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

    def _on_loaded(self, held: Assignment) -> None:
        if held.is_loading:
            held.is_loading = False
            self._outbox.beat_now()

    def status(self, ended: Collection[Assignment] | None) -> RunnerStatus:
        """A heartbeat, or with `ended`, the status in a report."""
        self._beat += 1
        settings, held = self._installation.settings, self._held
        over = {each for each in ended or () if not each.is_going_on}
        unshared = [each for each in held.unshared.values() if each not in over]
        lists_shared = ended is None or held.returned or len(held.shared) <= len(over)
        shared = [each for each in held.shared.values() if each not in over] if lists_shared else []
        if lists_shared:
            self._shared_ends = 0
        waits = tuple(self._deferrals.listed.values())
        return RunnerStatus(
            runner=self.id,
            beat=self._beat,
            beat_seconds=self._beat_seconds,
            host=self._host,
            slots=settings.slots,
            queues=settings.queues,
            inbox_offset=self._inbox_offset,
            received=held.claimed_to,
            attempts=tuple(each.id for each in unshared),
            draining=self._draining,
            waits=waits,
            loading=tuple(each.id for each in (*unshared, *shared) if each.is_loading),
            gone=self._earlier.gone,
            returned=tuple(sorted(held.returned)),
            # An attempt that has woken needs a slot that nothing is reserved for.
            ahead=0 if any(each.has_woken for each in waits) else held.wanted_ahead(monotonic()),
            successors=tuple(each.ready.attempt.id for each in unshared if each.is_at_successor),
            shared=tuple(each.assigned.sequence for each in shared) if lists_shared else None,
        )
