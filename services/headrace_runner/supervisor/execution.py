"""One attempt, from fetching its code to a result with no process left behind."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import ExitStack, asynccontextmanager
from datetime import timedelta
from functools import partial
from itertools import count
from pathlib import Path
from typing import TypeAlias

import msgspec
from msgspec.structs import replace
from structlog.typing import FilteringBoundLogger

from headrace.environments.installer import BuildFailed
from headrace_events.installation.installation import Installation
from headrace_events.messages.attempts import (
    AttemptAsks,
    Outcome,
    Result,
    TaskReady,
    ValuesGiven,
    ValuesWanted,
)
from headrace_events.messages.operations import VariableSet
from headrace_events.messages.payloads import NULL, Payload
from headrace_events.system.aio import retrying
from headrace_events.system.temp_folders import remove_abandoned_folders, temp_folder
from headrace_model.durations import describe_duration
from headrace_model.errors import Unreachable, UsageError
from headrace_model.policy import Policy
from headrace_runner import protocol
from headrace_runner.protocol import Finished, Reply
from headrace_runner.supervisor import task_requests
from headrace_runner.supervisor.bundle_cache import CodeShelf
from headrace_runner.supervisor.deferral_hosts import Guest, WaitingRooms
from headrace_runner.supervisor.deferrals import Waits
from headrace_runner.supervisor.environment_cache import EnvironmentShelf
from headrace_runner.supervisor.task_secrets import MaskedLog, Secrets, require_no_secret, screened
from headrace_runner.supervisor.timeout import Deadline
from headrace_runner.supervisor.worker_pool import WorkerPool
from headrace_runner.supervisor.worker_process import Worker, WorkerDied

_LOAD_SECONDS = 600
_BUILDING = b"Waiting for the project's requirements to be installed.\n"

Ask: TypeAlias = Callable[[str, str], ValuesWanted | AttemptAsks]  # given a runner and request id
AskForValues: TypeAlias = Callable[[Ask], Awaitable[ValuesGiven]]


class _Needs(msgspec.Struct):
    """The one part of a Work that is for the supervisor."""

    preload: str | None = None


_needs_of = msgspec.json.Decoder(_Needs).decode
_decode_policy = msgspec.json.Decoder(Policy).decode


class Executor:
    def __init__(
        self,
        installation: Installation,
        pool: WorkerPool,
        secrets: Secrets,
        scratch: Path,
        ask_for_values: AskForValues,
        log: FilteringBoundLogger,
        waits: Waits,
    ) -> None:
        self._installation = installation
        self._pool = pool
        self._secrets = secrets
        self._scratch = scratch
        self._ask_for_values = ask_for_values
        self._log = log
        self._waits, self._rooms = waits, WaitingRooms(pool)
        self._attempts = count()
        self._shelf = CodeShelf(scratch, self._unpack)
        self._environments = EnvironmentShelf(installation.settings, log)

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        installation: Installation,
        secrets: Secrets,
        ask_for_values: AskForValues,
        log: FilteringBoundLogger,
        waits: Waits,
    ) -> AsyncIterator["Executor"]:
        pool = WorkerPool(installation.settings.slots)
        await asyncio.to_thread(remove_abandoned_folders)
        with temp_folder() as folder:
            executor = cls(installation, pool, secrets, folder, ask_for_values, log, waits)
            try:
                await pool.warm_up()
                yield executor
            finally:
                await pool.close()
                await executor._environments.close()

    @property
    def worker_count(self) -> int:
        return self._pool.size

    def tidy(self, bundles_in_use: Collection[str]) -> None:
        """Let go of idle workers, and of code and environments that nothing needs."""
        self._pool.shrink()
        needed = {*bundles_in_use, *self._pool.bundles}
        self._shelf.forget_all_but(needed)
        self._environments.forget_all_but(needed)

    async def execute(self, ready: TaskReady, output: MaskedLog) -> Result:
        """If cancelled, it too returns only once the attempt's processes are gone."""
        reached: Result | bytes | None = None
        with ExitStack() as until_end:
            while not isinstance(reached, Result):
                reached = await self._go_on(ready, output, reached, until_end)
        return reached

    async def _go_on(
        self,
        ready: TaskReady,
        output: MaskedLog,
        carried: bytes | None,
        until_end: ExitStack,
        *,
        in_unused_worker: bool = False,
    ) -> Result | bytes:
        """To its end, or through one wait, after which it gives what the attempt carries."""
        try:
            self._secrets.refresh()
        except UsageError as problem:  # what cannot be read cannot be masked
            return Result(Outcome.FAILED, error=str(problem))
        code = await self._shelf.folder_of(ready.bundle)
        try:
            environment = await self._environments.environment_of(
                ready.bundle.digest, code, lambda: output.write(_BUILDING)
            )
        except BuildFailed as problem:
            output.write(f"{problem}\n".encode())
            return Result(Outcome.FAILED, error=self._secrets.masker.mask(str(problem)))
        scratch = f"{self._scratch}/{next(self._attempts)}"
        policy = _decode_policy(ready.policy)
        start = protocol.Start(
            ready.attempt,
            ready.task,
            ready.number,
            await self._unpack(ready.work),
            str(code),
            scratch,
            carried=carried,
            is_last=policy.isolated,
        )
        preload = _needs_of(start.work).preload
        worker = await self._pool.take(
            ready.bundle.digest, environment, preload, unused=policy.isolated or in_unused_worker
        )
        worker.on_output = output.write
        reusable = False
        try:
            finished = await self._converse(worker, ready, start, policy.timeout)
            reusable = not finished.is_spent
        except _OutOfTime as late:
            return Result(Outcome.TIMED_OUT, error=str(late))
        except WorkerDied:
            return Result(Outcome.FAILED, error=f"The task's process {await worker.stop()}.")
        finally:
            try:
                await self._pool.give_back(worker, reusable=reusable)
            finally:  # the attempt may be stopped meanwhile
                if os.path.exists(scratch):
                    await asyncio.to_thread(shutil.rmtree, scratch, ignore_errors=True)
        if finished.needs_unused_worker:
            return await self._go_on(ready, output, carried, until_end, in_unused_worker=True)
        if checkpoint := finished.checkpoint:
            start, answer = (
                replace(start, carried=checkpoint.state),
                partial(self._answer, ready=ready),
            )
            guest = Guest(
                ready, start, environment, preload, checkpoint.seconds, answer, output.write
            )
            # The worker in which it resumes does not know what the first one had masked.
            until_end.enter_context(self._secrets.in_use(checkpoint.secrets))
            finished = await self._waits.sit_out(
                ready.attempt.id, partial(self._rooms.host, guest), can_move=checkpoint.can_move
            )
            if finished.checkpoint:
                return finished.checkpoint.state
        finished = screened(finished, self._secrets.masker)
        return Result(
            finished.outcome,
            await self._pack(finished.result),
            await self._pack(finished.values),
            finished.chosen,
            await self._pack(finished.emits),
            finished.error,
            finished.retryable,
            finished.again_after,
        )

    async def _converse(
        self, worker: Worker, ready: TaskReady, start: protocol.Start, limit: timedelta | None
    ) -> Finished:
        doing, seconds = "Loading the code", float(_LOAD_SECONDS)
        node = ready.attempt.workflow, ready.attempt.node
        # With nothing to load and nothing to time, to hear of the beginning is a wasted wake-up.
        is_timed = bool(limit) or node not in worker.loaded
        worker.send(replace(start, wants_begun=is_timed))
        timeout = asyncio.timeout(None)
        deadline = Deadline(timeout)
        try:
            async with timeout:
                deadline.set(seconds if is_timed else None)
                while not isinstance(frame := await worker.receive(), Finished):
                    if isinstance(frame, protocol.Begun):
                        worker.loaded.add(node)
                        doing, seconds = "The attempt", limit.total_seconds() if limit else 0
                        deadline.set(seconds)
                    elif not isinstance(frame, protocol.FromGuest):
                        worker.send(await self._answer(frame, ready))
        except TimeoutError:
            took = describe_duration(timedelta(seconds=seconds))
            raise _OutOfTime(f"{doing} timed out after {took}.") from None
        finally:
            deadline.set(None)
        return frame

    async def _answer(self, question: protocol.Question, ready: TaskReady) -> Reply:
        try:
            match question:
                case protocol.WantBlob(blob):
                    return Reply(await self._unpack(Payload(blob=blob)))
                case protocol.WantValues(task):
                    given = await self._ask_for_values(
                        lambda runner, id: ValuesWanted(ready.attempt, runner, id, task)
                    )
                    return Reply(await self._unpack(given.values or NULL), given.error, given.state)
                case protocol.WantVariables():
                    shared = await retrying(self._installation.variables.current, self._log)
                    return Reply(shared | self._installation.settings.variables)
                case protocol.WantSecret(name):
                    return Reply(self._secrets.get(name).encode(errors="surrogateescape"))
                case protocol.Enquire():
                    return await self._enquire(question, ready)
                case protocol.Conceal(values):
                    self._secrets.conceal(values)
                    return Reply()
                case protocol.SetVariable(name, json):
                    require_no_secret(f"The variable {name!r}", json or "", self._secrets.masker)
                    await task_requests.set_variable(
                        self._installation, VariableSet(name, json), ready
                    )
                    return Reply()
                case protocol.WantUpdates(asset):
                    return Reply(await task_requests.updates_of(self._installation, asset))
        # The errands do not wait for the bus, as its ACLs may be what keeps a runner from them.
        except (UsageError, Unreachable) as problem:
            return Reply(error=str(problem))

    async def _enquire(self, question: protocol.Enquire, ready: TaskReady) -> Reply:
        json, about = question.enquiry, question.about or ready.attempt.workflow
        require_no_secret("What the task keeps for later", json.decode(), self._secrets.masker)
        enquiry = await self._pack(json) or NULL
        given = await self._ask_for_values(
            lambda runner, id: AttemptAsks(ready.attempt, runner, id, about, enquiry)
        )
        return Reply(await self._unpack(given.values or NULL), given.error)

    async def _unpack(self, payload: Payload) -> bytes:
        if payload.json:
            return payload.json.encode()
        return await retrying(lambda: self._installation.blobs.unpack(payload), self._log)

    async def _pack(self, json: bytes | None) -> Payload | None:
        if json is None:
            return None
        return await retrying(lambda: self._installation.blobs.pack(json), self._log)


class _OutOfTime(Exception):
    pass
