"""Executes one attempt: fetches its code, runs it in a worker, and leaves no process behind."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager
from functools import lru_cache, partial
from itertools import count

import msgspec
from msgspec.structs import replace
from structlog.typing import FilteringBoundLogger

from headrace.environments.installer import BuildFailed
from headrace_events.installation.installation import Installation
from headrace_events.messages.attempts import Outcome, Result, TaskReady
from headrace_events.messages.work import Work
from headrace_events.system.temp_folders import remove_abandoned_folders, temp_folder
from headrace_model.errors import UsageError
from headrace_model.policy import Policy
from headrace_model.spec import Task
from headrace_runner import protocol
from headrace_runner.protocol import Finished
from headrace_runner.supervisor.bundle_cache import BundleCache
from headrace_runner.supervisor.deferrals import Deferrals
from headrace_runner.supervisor.environment_cache import EnvironmentCache
from headrace_runner.supervisor.responder import Responder
from headrace_runner.supervisor.shared_workers import SharedWorkers
from headrace_runner.supervisor.supervision import Launch, Supervision
from headrace_runner.supervisor.task_secrets import MaskedLog
from headrace_runner.supervisor.worker_pool import WorkerPool

_BUILDING = b"Waiting for the project's requirements to be installed.\n"


class _WorkPreload(msgspec.Struct):
    """The only part of most attempts' Work that the supervisor reads."""

    preload: str | None = None


_decode_preload = msgspec.json.Decoder(_WorkPreload).decode
_decode_work = msgspec.json.Decoder(Work).decode
_decode_task = msgspec.json.Decoder(Task).decode
_decode_policy = lru_cache(maxsize=256)(msgspec.json.Decoder(Policy).decode)


class Executor:
    def __init__(
        self,
        installation: Installation,
        responder: Responder,
        deferrals: Deferrals,
        log: FilteringBoundLogger,
    ) -> None:
        self._responder = responder
        self._secrets = responder.secrets
        self._deferrals = deferrals
        self._scratch_numbers = count()
        self._pool = WorkerPool(installation.settings.slots)
        self._shared = SharedWorkers(self._pool)
        self._environments = EnvironmentCache(installation.settings, log)

    @asynccontextmanager
    async def open(self, presence: int | None) -> AsyncIterator[None]:
        self._pool.presence = presence
        await asyncio.to_thread(remove_abandoned_folders)
        with temp_folder() as self._scratch:
            self._bundles = BundleCache(self._scratch, self._responder.unpack)
            try:
                await self._pool.warm_up()
                yield
            finally:
                await self._pool.close()
                await self._environments.close()

    @property
    def worker_count(self) -> int:
        return self._pool.size

    def clean_up(self, bundles_in_use: Collection[str]) -> None:
        """Stop idle workers, and drop the code and environments that nothing needs."""
        self._pool.shrink()
        needed = {*bundles_in_use, *self._pool.bundles}
        self._bundles.keep_only(needed)
        self._environments.keep_only(needed)

    async def execute(
        self, ready: TaskReady, output: MaskedLog, on_loaded: Callable[[], None]
    ) -> Result:
        """Returns only once the attempt's processes are gone, even if it is cancelled."""
        saved_state, needs_unused_worker = None, False
        masked: list[str] = []
        try:
            while True:
                launch = await self._prepare(ready, output, on_loaded, saved_state)
                if isinstance(launch, Result):
                    return launch
                finished = await self._run(launch, unused=needs_unused_worker)
                if needs_unused_worker := finished.needs_unused_worker:
                    continue
                if checkpoint := finished.checkpoint:
                    # The worker in which it resumes does not know what the first one had masked.
                    masked += checkpoint.secrets
                    self._secrets.hold(checkpoint.secrets)
                    wait = partial(self._shared.run_deferral, launch, checkpoint)
                    finished = await self._deferrals.defer(
                        ready.attempt.id, wait, can_move=checkpoint.can_move
                    )
                if not finished.checkpoint:
                    return await self._responder.result_of(finished)
                saved_state = finished.checkpoint.state
        finally:
            if masked:
                self._secrets.release(masked)

    async def _prepare(
        self,
        ready: TaskReady,
        output: MaskedLog,
        on_loaded: Callable[[], None],
        saved_state: bytes | None,
    ) -> Launch | Result:
        """Fetch all that a worker needs. A Result says why that failed."""
        try:
            self._secrets.refresh()
        except UsageError as problem:  # what cannot be read cannot be masked
            return Result(Outcome.FAILED, error=str(problem))
        bundle, code = ready.bundle.digest, await self._bundles.unpacked(ready.bundle)
        try:
            environment = await self._environments.environment_of(
                bundle, code, lambda: output.write(_BUILDING)
            )
        except BuildFailed as problem:
            output.write(f"{problem}\n".encode())
            return Result(Outcome.FAILED, error=self._secrets.masker.mask(str(problem)))
        work, policy = await self._responder.unpack(ready.work), _decode_policy(ready.policy)
        scratch = f"{self._scratch}/{next(self._scratch_numbers)}"
        start = protocol.Start(
            ready.attempt, ready.task, ready.number, work, code.folder, scratch, saved_state
        )
        preload, answer = _decode_preload(work).preload, partial(self._responder.answer, ready)
        return Launch(start, policy, bundle, environment, preload, answer, output.write, on_loaded)

    async def _run(self, launch: Launch, *, unused: bool) -> Finished:
        try:
            if launch.policy.shared:
                task = await self._responder.unpack(_decode_work(launch.start.work).task)
                return await self._shared.run_task(launch, _decode_task(task).config["file"])
            return await self._run_alone(launch, unused=unused or launch.policy.isolated)
        finally:
            if os.access(scratch := launch.start.scratch_dir, os.F_OK):
                await asyncio.to_thread(shutil.rmtree, scratch, ignore_errors=True)

    async def _run_alone(self, launch: Launch, *, unused: bool) -> Finished:
        start, policy = launch.start, launch.policy
        worker = await self._pool.take(
            launch.bundle,
            launch.environment,
            launch.preload,
            unused=unused,
            memory_limit=policy.memory,
        )
        attempt, finished = Supervision(launch, worker.send), None
        worker.on_output, worker.on_frame = launch.on_output, attempt.on_frame
        node = start.attempt.workflow, start.attempt.node
        # With nothing to load, no timeout and no rate, a Loaded frame would only cost a wake-up.
        has_rate = any(limit.rate for limit in policy.limits)
        is_timed = bool(policy.timeout) or has_rate or node not in worker.loaded
        try:
            if worker.is_alive:
                attempt.begin(replace(start, reports_loaded=is_timed, isolated=policy.isolated))
                finished = await attempt.outcome
        finally:
            attempt.close()
            if attempt.has_loaded:
                worker.loaded.add(node)
            if finished and policy.isolated:
                await self._pool.replace(worker)
            else:
                reusable = bool(finished and not finished.worker_exits)
                await self._pool.give_back(worker, reusable=reusable)
        if finished is None:
            return Finished(Outcome.FAILED, error=f"The task's process {await worker.stop()}.")
        return finished
