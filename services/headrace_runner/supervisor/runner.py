"""A runner: it starts and stops its parts, acts on its inbox, and runs what it has claimed."""

import asyncio
import secrets
import socket
from contextlib import ExitStack
from datetime import timedelta
from functools import partial

import structlog

from headrace_events.installation.installation import Installation
from headrace_events.messages.attempts import (
    AttemptEnded,
    AttemptRevoked,
    AttemptStarted,
    Outcome,
    Result,
    RollCall,
    SharedRevoked,
    SlotGiven,
    TaskAssigned,
    ValuesGiven,
)
from headrace_events.messages.base import Message
from headrace_events.system.aio import cancel_and_wait, monotonic, retrying, run_together
from headrace_model.errors import BadValue
from headrace_runner.supervisor.assignments import Assignment, Assignments
from headrace_runner.supervisor.attempt_log import AttemptLog
from headrace_runner.supervisor.claims import Claims
from headrace_runner.supervisor.deferrals import Deferrals
from headrace_runner.supervisor.earlier_runners import EarlierRunners
from headrace_runner.supervisor.execution import Executor
from headrace_runner.supervisor.inbox import Inbox
from headrace_runner.supervisor.statuses import Statuses
from headrace_runner.supervisor.task_requests import BusResponder
from headrace_runner.supervisor.task_secrets import MaskedLog

_CLEAN_UP_SECONDS = 30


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
        self._held = held = Assignments(settings.slots)
        self._inbox = Inbox(installation, self.id, self._on_messages, self._on_unreadable)
        self._earlier = EarlierRunners(installation, self._log)
        self._deferrals = deferrals = Deferrals(self._on_deferral)
        statuses = Statuses(self.id, settings, held, deferrals, self._inbox, self._earlier)
        self._beat_seconds = statuses.beat_seconds
        self._claims = Claims(installation, held, deferrals, statuses, self._begin, self._log)
        self._outbox = self._claims.outbox
        self._responder = BusResponder(installation, self.id, self._outbox.send, self._log)
        self._executor = executor(installation, self._responder, self._deferrals, self._log)
        self._attempt_tasks: set[asyncio.Task[None]] = set()
        self._idle_limit = idle_limit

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
        self._held.drain()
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
        async with self._executor.open(presence):
            try:
                await retrying(self._inbox.skip_to_end, self._log)
                await run_together(
                    self._outbox.run(),
                    retrying(partial(self._inbox.read, self._beat_seconds), self._log),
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
        claims, seconds = self._claims, limit.total_seconds()
        claims.busy_at = monotonic()
        while (left := seconds if self._held else claims.busy_at + seconds - monotonic()) > 0:
            await asyncio.sleep(left)
        self._log.info("leaving, as there is no work")
        self.drain()
        await asyncio.Future()  # the outbox ends the run, after its last heartbeat

    def _on_unreadable(self, error: Exception) -> None:
        self._log.error("draining, to leave this work to another runner", error=str(error))
        self.drain()

    def _on_messages(self, messages: list[Message]) -> None:
        for message in messages:
            self._on_message(message)
        self._claims.use_reservations()

    def _on_message(self, message: Message) -> None:
        match message:
            case TaskAssigned():
                self._held.reserve(message, monotonic())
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
        self._claims.use_reservations()

    def _begin(self, held: Assignment) -> None:
        task = asyncio.create_task(self._run_attempt(held))
        self._attempt_tasks.add(task)
        task.add_done_callback(self._attempt_tasks.discard)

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
        self._held.note_end(held, result, monotonic())
        time = self._installation.now()
        self._outbox.send(AttemptEnded(ready.attempt, time, result, None, held.is_going_on), held)

    async def _execute(self, held: Assignment, output: MaskedLog) -> Result:
        try:
            async with asyncio.timeout(None) as held.timeout:
                return await self._executor.execute(
                    held.ready, output, partial(self._claims.on_loaded, held)
                )
        except BadValue as problem:
            return Result(Outcome.FAILED, error=str(problem), retryable=False)
        except Exception as error:  # a full disk, say: this attempt fails, and the runner goes on
            why = f"The runner could not run the task: {error!r}"
            return held.stopped_as or Result(Outcome.FAILED, error=why)
        finally:
            held.timeout = None
